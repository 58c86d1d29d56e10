"""What OpenAI's two dialects share."""

from typing import Any

from lastword_auditor.dialects.base import Dialect


class OpenAIDialect(Dialect):
    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
