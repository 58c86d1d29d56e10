"""Bedrock and Vertex take requests in a form of their own, whichever model is behind them.

Claude's replies there are Anthropic's.
"""

from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from lastword_auditor.dialects.anthropic import AnthropicMessages
from lastword_auditor.dialects.base import Dialect, Wire
from lastword_auditor.dialects.gemini import Gemini
from lastword_auditor.dialects.stream_errors import FlatError, StreamError
from lastword_auditor.requests import request_fields, without_model

MODEL_PATH = r"(?>.*?/model/)(.+)/"  # the model may be an ARN, which has slashes
_EXCEPTIONS = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_OPTIONS = (
    "accept trace guardrailidentifier guardrailversion performanceconfig-latency service-tier "
    "request-metadata projectidentifier"
)
_HEADERS = tuple(b"x-amzn-bedrock-" + name for name in _OPTIONS.encode().split())


class BedrockDialect(Dialect):
    key_header = b"authorization"  # for Claude too
    root = "model"
    format_headers: ClassVar[tuple[bytes, ...]] = _HEADERS
    format_parameters: ClassVar[tuple[bytes, ...]] = ()
    stream_error: ClassVar[StreamError] = FlatError()

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        usual = "InternalServerException" if status >= 500 else "ValidationException"
        return {"__type": _EXCEPTIONS.get(status, usual), "message": message}

    def with_model(
        self, path: bytes, request: Mapping[str, Any], model: str
    ) -> tuple[bytes, dict[str, Any]]:
        plain = unquote(path).rstrip("/")
        folder, action = plain.partition("/model/")[0], plain.rpartition("/")[2]
        named = f"{quote(folder)}/model/{quote(model, safe='')}/{action}"
        return named.encode(), without_model(request)


class _HostedRequest(Wire):
    anthropic_version: Any = None
    prompt: Any = None  # of the API that came before Messages


class BedrockMessages(BedrockDialect, AnthropicMessages):
    def fits(self, body: bytes, model: str | None) -> bool:
        """Every vendor's models share these paths, and an ARN may not say whose it is."""
        fields = request_fields(body, _HostedRequest) or _HostedRequest()
        is_claude = bool(fields.anthropic_version) or self.model_family in (model or "")
        return is_claude and fields.prompt is None


class VertexMessages(AnthropicMessages):
    key_header = b"authorization"
    with_model = staticmethod(Gemini.with_model)
