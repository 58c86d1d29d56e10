"""What OpenAI's two dialects share."""

from collections.abc import Mapping
from typing import Any

from lastword_auditor.dialects.base import Dialect, Ties, tools_of


class OpenAIDialect(Dialect):
    key_header = b"authorization"
    key_prefix = b"Bearer "

    def ties(self, request: Mapping[str, Any]) -> Ties:
        runs_mcp = any(tool.get("type") == "mcp" for tool in tools_of(request))
        conversation = bool(request.get("conversation"))
        return Ties(
            has_effects=runs_mcp or conversation or bool(request.get("background")),
            needs_state=conversation or bool(request.get("previous_response_id")),
        )

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
