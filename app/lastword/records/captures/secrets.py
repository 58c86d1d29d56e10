"""Masks any number of secrets in one pass."""

import re
from collections.abc import Iterable
from functools import cached_property

WINDOW = 12  # bytes. A shorter secret is a stand-in, and may as well be in the answer
FEW = 8  # so many are quicker to search for one by one, in C
_BYTES_FOR_EACH = 200  # of memory, beside the secret itself


class Secrets:
    """A mask begins where a secret does, and goes on while each window is part of some secret.

    So it also covers a key of which a provider quotes only the beginning.
    """

    def __init__(self, secrets: Iterable[bytes]) -> None:
        long = [secret for secret in secrets if len(secret) >= WINDOW]
        self._forms = {*long, *(secret.replace(b"/", rb"\/") for secret in long)}  # as in some JSON
        self._starts = {form[:WINDOW] for form in self._forms}
        self.size = sum(len(form) + _BYTES_FOR_EACH for form in self._forms)

    def mask(self, data: bytes) -> bytes:
        if len(self._starts) <= FEW and not any(start in data for start in self._starts):
            return data
        masked, starts = bytearray(data), self._starts
        windows: set[bytes] = set()  # large, so made only if needed, and not kept
        for run in self._runs.finditer(data):
            is_inside = False
            for at in range(run.start(), run.end() - WINDOW + 1):
                window = data[at : at + WINDOW]
                if is_inside := window in starts or (is_inside and window in windows):
                    masked[at : at + WINDOW] = b"*" * WINDOW
                    windows = windows or self._windows()
        return bytes(masked)

    @cached_property
    def _runs(self) -> re.Pattern[bytes]:
        """Of the bytes that secrets are made of. Most of an answer has none that is long enough."""
        alphabet = bytes(set(b"".join(self._forms)))
        return re.compile(b"[%b]{%d,}" % (re.escape(alphabet), WINDOW))

    def _windows(self) -> set[bytes]:
        return {f[at : at + WINDOW] for f in self._forms for at in range(len(f) - WINDOW + 1)}
