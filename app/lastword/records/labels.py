"""Bounded label sets. Clients and providers choose these values, and each one costs series."""

import re

from lastword.records.journal import Journal

OTHER = "other"
_ACCOUNT_IN_ARN = re.compile(r"(arn:[\w-]*:[\w-]*:[\w-]*:)\d+", re.IGNORECASE)


def without_account(model: str | None) -> str | None:
    """`/metrics` is open to all, and an AWS account's number is not for everyone."""
    return _ACCOUNT_IN_ARN.sub(r"\1", model) if model and ":" in model else model


class LabelSet:
    """Admits values until it is full. Workers agree on them, and share the cap."""

    def __init__(self, journal: Journal, name: str, cap: int) -> None:
        self._journal = journal
        self._name = name
        self._cap = cap
        self._places = journal.places(name)  # it grows

    def __contains__(self, value: str) -> bool:
        if value not in self._places and len(self._places) < self._cap:
            self._journal.places(self._name)  # another worker may have admitted it
        return self._places.get(value, self._cap) < self._cap

    def admit(self, value: str) -> str:
        """The value if there is room for it, or else `other`."""
        if value not in self._places and len(self._places) < self._cap:
            self._journal.place(self._name, value, self._cap)
        return value if self._places.get(value, self._cap) < self._cap else OTHER

    def label(self, value: str) -> str:
        """The value if it has been admitted, or else `other`."""
        return value if value in self else OTHER
