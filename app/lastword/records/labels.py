"""Bounded label sets. Clients and providers choose these values, and each one costs series."""

import contextlib
import json
import re
from pathlib import Path

OTHER = "other"
_ACCOUNT_IN_ARN = re.compile(r"(arn:[\w-]*:[\w-]*:[\w-]*:)\d+", re.IGNORECASE)


def without_account(model: str | None) -> str | None:
    """`/metrics` is open to all, and an AWS account's number is not for everyone."""
    return _ACCOUNT_IN_ARN.sub(r"\1", model) if model and ":" in model else model


class LabelSet:
    """Admits values until it is full.

    Workers share one set through an append-only file, so that they agree on every label and the
    cap holds for all of them together: the set is the file's first `cap` distinct lines.
    """

    def __init__(self, cap: int, shared_file: Path | None = None) -> None:
        self._cap = cap
        self._values: set[str] = set()
        self._file = shared_file
        self._read_to = 0

    def __contains__(self, value: str) -> bool:
        if value not in self._values:
            self._catch_up()
        return value in self._values

    def admit(self, value: str) -> str:
        """The value if there is room for it, or else `other`."""
        if value in self._values:
            return value
        if value not in self and len(self._values) < self._cap:
            if self._file is None:
                self._values.add(value)
            else:
                with contextlib.suppress(OSError), self._file.open("ab", buffering=0) as file:
                    file.write(json.dumps(value).encode() + b"\n")
        return self.label(value)

    def label(self, value: str) -> str:
        """The value if it has been admitted, or else `other`."""
        return value if value in self else OTHER

    def start_again(self) -> None:
        """The shared file may be a new one. What has been admitted stays so."""
        self._read_to = 0

    def _catch_up(self) -> None:
        if self._file is None or len(self._values) >= self._cap:
            return
        with contextlib.suppress(OSError, ValueError), self._file.open("rb") as file:
            # Counted here, because the stream log's thread may be reading the same lines.
            position = file.seek(self._read_to)
            for line in file:
                if line.endswith(b"\n") and len(self._values) < self._cap:
                    self._read_to = position = position + len(line)
                    self._values.add(json.loads(line))
