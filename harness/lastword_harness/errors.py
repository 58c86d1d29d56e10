"""Errors of misuse, and of a tool. A failure inside a turn is an `error` event instead."""


class HarnessError(ValueError):
    """The harness was used wrongly. The message says what to change."""


class ToolError(Exception):
    """Raise it in a tool to give the model an error result in exactly these words."""


class NotRunError(ToolError):
    """The call was refused before it could have any effect."""


class NoResultError(ToolError):
    """The call may or may not have been carried out, as when its request got no reply."""
