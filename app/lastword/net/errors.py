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
