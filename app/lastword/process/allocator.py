"""Makes glibc give large blocks back to the system.

Left alone, it learns from each large block that is freed to keep such blocks, up to 32 MiB and
apart for each thread. One message with photos then leaves the process 250 MB larger for good.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
LARGE_BYTES = 1 << 20
SPARE_BYTES = 8 << 20  # kept at the heap's top, so that ordinary requests cost no system call


def give_back_large_blocks() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, LARGE_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, SPARE_BYTES)
