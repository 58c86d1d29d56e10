"""What OpenAI's two dialects share."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from lastword_auditor.dialects.base import Dialect, Ties, tools_of

# Azure takes the model from the path, whatever the body says.
_DEPLOYMENT = re.compile(rb"(/(?:deployments|engines)/+)[^/]+", re.IGNORECASE)


class OpenAIDialect(Dialect):
    key_header = b"authorization"
    key_prefix = b"Bearer "
    format_headers = (b"openai-beta",)
    format_parameters = (b"api-version",)

    def with_model(
        self, path: bytes, request: Mapping[str, Any], model: str
    ) -> tuple[bytes, dict[str, Any]]:
        named = quote(model, safe="").encode()
        return super().with_model(_DEPLOYMENT.sub(rb"\g<1>" + named, path), request, model)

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
