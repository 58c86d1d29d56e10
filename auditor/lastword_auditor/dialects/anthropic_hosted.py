"""Claude on Bedrock and on Vertex: Anthropic's replies, to requests in the host's own form."""

from collections.abc import Mapping
from typing import Any

import msgspec

from lastword_auditor.dialects.anthropic import AnthropicMessages
from lastword_auditor.dialects.base import Wire
from lastword_auditor.dialects.bedrock_common import BedrockDialect
from lastword_auditor.dialects.gemini import with_model_before_action
from lastword_auditor.requests import request_fields


class _HostedRequest(Wire):
    anthropic_version: Any = None
    prompt: Any = None  # of the API that came before Messages


_REQUEST = msgspec.json.Decoder(_HostedRequest)


class BedrockMessages(BedrockDialect, AnthropicMessages):
    def fits(self, body: bytes, model: str | None) -> bool:
        """Every vendor's models share these paths, and an ARN may not say whose it is."""
        fields = request_fields(body, _REQUEST) or _HostedRequest()
        is_claude = bool(fields.anthropic_version) or self.model_family in (model or "")
        return is_claude and fields.prompt is None


class VertexMessages(AnthropicMessages):
    key_header = b"authorization"
    key_prefix = b"Bearer "

    def with_model(
        self, path: bytes, request: Mapping[str, Any], model: str
    ) -> tuple[bytes, dict[str, Any]]:
        return with_model_before_action(path, request, model)
