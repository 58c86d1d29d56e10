"""Claude on Bedrock and on Vertex: Anthropic's replies, to requests in the host's own form."""

from typing import Any

from lastword_auditor.dialects.anthropic import AnthropicMessages
from lastword_auditor.dialects.base import Wire
from lastword_auditor.dialects.bedrock_common import BedrockDialect
from lastword_auditor.dialects.gemini import Gemini
from lastword_auditor.requests import request_fields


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
