class HttpError(Exception):
    """An error of Lastword's own. It reaches the client in the format of the dialect it called."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


class LimitError(HttpError):
    """A refusal at one of the limits in docs/limits.md, which is counted under the limit's name."""

    def __init__(self, status: int, code: str, message: str, limit: str) -> None:
        super().__init__(status, code, message)
        self.limit = limit


def format_error(error: HttpError, stream_id: str) -> str:
    return f"Lastword: {error.message} (stream {stream_id})"


def drop_tracebacks(error: BaseException | None) -> None:
    """Of an error that has been handled, and of its causes.

    Their frames often refer back to them, which would leave a request's body to the collector.
    """
    while error is not None and error.__traceback__ is not None:  # causes can form a ring
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
