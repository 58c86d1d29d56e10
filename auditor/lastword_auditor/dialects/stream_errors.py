"""An error of Lastword's own inside a stream, in the form on which a dialect's clients raise."""

from typing import Any

from lastword_auditor.framing.base import OwnEvent

Body = dict[str, Any]  # the same error as the body of an HTTP reply


class StreamError:
    """One event with no name."""

    def as_final(self, body: Body) -> Body:
        """The error in words that make no client try again."""
        # `ai` retries an error that comes before any content, unless its type says "invalid".
        return body | {"error": body["error"] | {"type": "invalid_response_error"}}

    def events(self, body: Body, number: int, providers_code: str | None) -> list[OwnEvent]:
        """`number` is the next sequence number."""
        return [(b"", body)]


class MessagesError(StreamError):
    def events(self, body: Body, number: int, providers_code: str | None) -> list[OwnEvent]:
        return [(b"error", body)]  # the SDKs go by the name


class ResponsesError(StreamError):
    def events(self, body: Body, number: int, providers_code: str | None) -> list[OwnEvent]:
        # Flat as documented, and nested too, since only that makes the Python SDK raise.
        code, message = body["error"]["code"], body["error"]["message"]
        flat = {"type": "error", "code": code, "message": message, "param": None}
        # Codex reads only this one, and its code tells Codex whether to try again.
        cause = {"code": providers_code or "server_error", "message": message}
        response = {"object": "response", "status": "failed", "error": cause, "output": []}
        failed = {"type": "response.failed", "response": response}
        return [
            (b"error", flat | {"sequence_number": number} | body),
            (b"response.failed", failed | {"sequence_number": number + 1}),
        ]


class FlatError(StreamError):
    """For clients that retry nothing once a stream has begun."""

    def as_final(self, body: Body) -> Body:
        return body


class CohereError(FlatError):
    def events(self, body: Body, number: int, providers_code: str | None) -> list[OwnEvent]:
        delta = {"finish_reason": "ERROR", "error": body["message"]}
        return [(b"message-end", {"type": "message-end", "delta": delta})]


class InteractionsError(FlatError):
    def events(self, body: Body, number: int, providers_code: str | None) -> list[OwnEvent]:
        return [(b"error", {"event_type": "error"} | body)]


class GeminiError(StreamError):
    def as_final(self, body: Body) -> Body:
        return {"error": body["error"] | {"code": 424, "status": "FAILED_PRECONDITION"}}
