"""Hands open files from the parent to the workers that it starts."""

import os
import sys
from multiprocessing import reduction
from typing import Any


class Inherited:
    """Among a worker's arguments, it arrives as that worker's own descriptor of the same file."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            import _winapi
            import msvcrt

            access = _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
            return _take_over, (reduction.DupHandle(msvcrt.get_osfhandle(self.descriptor), access),)
        return _take_over, (reduction.DupFd(self.descriptor),)


def _take_over(duplicate: Any) -> Inherited:
    descriptor: int = duplicate.detach()
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, os.O_RDWR)
    os.set_inheritable(descriptor, False)
    return Inherited(descriptor)
