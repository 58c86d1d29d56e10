"""The OpenAPI document. FastAPI writes most of it; this adds what it can't see."""

from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from lastword.api.approvals import ApprovalDecision
from lastword.api.chat import ProviderReply
from lastword.api.errors import ErrorReply
from lastword.chat.whole_reply import WholeReply
from lastword.records.summary import Stream
from lastword_harness.frontends import FRONTENDS
from lastword_harness.frontends.completion import CompletionRequest
from lastword_harness.frontends.openai.request import OpenAiRequest

DESCRIPTION = (
    "Lastword's own routes. Every other path is relayed: `/{upstream}/…` takes and gives whatever "
    "its provider does."
)
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "x-lastword-token"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "lastword_token"},
}


def describe(api: FastAPI) -> None:
    plain = api.openapi

    def completed() -> dict[str, Any]:
        if api.openapi_schema is None:
            _complete(plain())
        return plain()

    api.openapi = completed  # type: ignore[method-assign]


def _complete(document: dict[str, Any]) -> None:
    components = document["components"]
    # The routes read requests under a cap, which FastAPI would not, and write their own replies.
    bodies: list[type[BaseModel]] = [*FRONTENDS.values(), CompletionRequest]
    bodies += [ErrorReply, WholeReply, ProviderReply, ApprovalDecision, OpenAiRequest]
    _, found = models_json_schema(
        [(body, "validation") for body in bodies], ref_template="#/components/schemas/{model}"
    )
    components["schemas"] |= found["$defs"]
    template = "#/components/schemas/{name}"
    components["schemas"] |= msgspec.json.schema_components([Stream], ref_template=template)[1]
    components["securitySchemes"] = _SCHEMES
    for name in ("HTTPValidationError", "ValidationError"):  # ours are 400s
        components["schemas"].pop(name, None)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            if path.startswith(("/api/", "/metrics")):  # the empty one is for open access
                operation["security"] = [*({name: []} for name in _SCHEMES), {}]
