"""What the harness raises. A failure inside a turn is an `error` event instead."""

from typing import TYPE_CHECKING, Self

from lastword_auditor import Outcome

if TYPE_CHECKING:
    from lastword_harness.session import Session


class HarnessError(ValueError):
    """The harness was used wrongly. The message says what to change."""


class ToolError(Exception):
    """Raise it in a tool to give the model an error result in exactly these words."""


class TurnError(Exception):
    """A turn whose result was asked for ended in an error. `session` can go on."""

    def __init__(self, message: str, outcome: Outcome, session: "Session") -> None:
        super().__init__(message)
        self.outcome = outcome
        self.session = session

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """So that it can leave a worker process."""
        return type(self), (str(self), self.outcome, self.session)
