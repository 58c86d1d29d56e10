"""What OpenAI's dialects share."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from lastword_auditor.dialects.base import Dialect
from lastword_auditor.requests import ReplayLimits, tools_of

# Azure takes the model from the path, whatever the body says.
_DEPLOYMENT = re.compile(rb"(/(?:deployments|engines)/+)[^/]+", re.IGNORECASE)


class OpenAIDialect(Dialect):
    provider = "openai"
    base_suffix = "/v1"
    format_headers = (b"openai-beta",)
    format_parameters = (b"api-version",)

    def with_model(
        self, path: bytes, request: Mapping[str, Any], model: str
    ) -> tuple[bytes, dict[str, Any]]:
        named = quote(model, safe="").encode()
        return super().with_model(_DEPLOYMENT.sub(rb"\g<1>" + named, path), request, model)

    def replay_limits(self, request: Mapping[str, Any]) -> ReplayLimits:
        tools = tools_of(request)
        runs_mcp = any(tool.get("type") == "mcp" for tool in tools)
        in_container = any(isinstance(tool.get("container"), str) for tool in tools)
        changes_state = in_container or bool(request.get("conversation"))
        reads_state = request.get("previous_response_id") or isinstance(request.get("prompt"), dict)
        reads_state = reads_state or any(tool.get("vector_store_ids") for tool in tools)
        return ReplayLimits(
            has_effects=runs_mcp or changes_state or bool(request.get("background")),
            needs_state=changes_state or bool(reads_state),
        )

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
