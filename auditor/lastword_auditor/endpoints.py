"""The requests that ask a model to generate. Each endpoint names a dialect and a framing."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from msgspec.structs import replace

from lastword_auditor.dialects import DIALECTS
from lastword_auditor.dialects.base import Dialect
from lastword_auditor.dialects.hosts import MODEL_PATH, BedrockMessages, VertexMessages
from lastword_auditor.framing.aws_event_stream import AWS_EVENT_STREAM
from lastword_auditor.framing.base import Framing
from lastword_auditor.framing.json_lines import NDJSON
from lastword_auditor.framing.json_values import JSON, JSON_ARRAY
from lastword_auditor.framing.sse import SSE, SSE_WITHOUT_COMMENTS
from lastword_auditor.requests import RequestInfo
from lastword_auditor.socket_events import framing_in
from lastword_auditor.values import model_name


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str  # a pattern for the whole path. Its group, if it has one, is the model's name
    dialect: Dialect
    framing: Framing  # of a streamed reply. Any other is one JSON document
    streamed: bool | None = None  # None where the request's body says
    query: str = ""  # a pattern that must be found in the query
    resumes: bool = False
    is_shared: bool = False  # other APIs have such a path too, so the request and the reply decide
    is_mapped: bool = False  # by an operator, so a stream may be asked for in any way

    @property
    def names_model(self) -> bool:
        return bool(self._path.groups)

    def matches(self, method: str, path: str, query: str) -> bool:
        return (
            method == self.method
            and self._path.fullmatch(path) is not None
            and (not self.query or re.search(self.query, query, re.IGNORECASE) is not None)
        )

    def read_request(self, path: str, body: bytes) -> RequestInfo:
        info = self.dialect.read_request(body)
        if self.names_model and (found := self._path.fullmatch(path)):
            info = replace(info, model=model_name(found[1]))
        if self.is_shared and self.method == "POST" and not self.dialect.fits(body, info.model):
            info = replace(info, is_foreign=True)
        if self.streamed is None:
            return replace(info, is_form_known=False) if self.is_mapped else info
        if self.method == WEBSOCKET:
            # The socket keeps each response under its id, and no other attempt can be joined to it.
            kept = replace(info, on_socket=True, is_unstored=False, in_background=False)
            return replace(kept, streamed=True, is_form_known=True)
        resumes = self.resumes or bool(info.resumes)
        is_kept = info.in_background or self.method == "GET"
        return replace(
            info, streamed=self.streamed, is_form_known=True, resumes=resumes, in_background=is_kept
        )

    def framing_for(self, info: RequestInfo) -> Framing:
        return self.framing if info.streamed else JSON

    @cached_property
    def _path(self) -> re.Pattern[str]:
        return re.compile(f"{self.path}/*", re.DOTALL)


_CHAT, _RESPONSES = DIALECTS["openai-chat"], DIALECTS["openai-responses"]
_MESSAGES, _GEMINI = DIALECTS["anthropic-messages"], DIALECTS["gemini"]
_STREAM_CONTENT = r".*/([^/]*):streamGenerateContent"
_STORED, _STREAM = r".*/responses/[^/]+", r"(^|&)stream=true(&|$)"
_RESUME = rf"^(?=.*{_STREAM}).*(^|&)starting_after=\d"
_INTERACTIONS, _INTERACTION = DIALECTS["gemini-interactions"], r".*/interactions/[^/]+"
_AFTER_EVENT = rf"^(?=.*{_STREAM}).*(^|&)last_event_id=[^&]"
_CONVERSE, _ON_BEDROCK = DIALECTS["bedrock-converse"], BedrockMessages()
_INVOKE_STREAM = f"{MODEL_PATH}invoke-with-response-stream"
_ON_VERTEX = r".*/publishers/anthropic/models/(?!count-tokens:)([^/]*):(?:streamRaw|raw)Predict"

WEBSOCKET = "WEBSOCKET"  # in place of a method, for a request that is a message
ON_SOCKET = Endpoint(WEBSOCKET, r".*/responses", _RESPONSES, framing_in(None), True)

# The first that matches counts.
ENDPOINTS = (
    Endpoint("POST", r".*/chat/completions", _CHAT, SSE),
    Endpoint("POST", r".*/responses", _RESPONSES, SSE),
    # A stored response's stream, from some event on or from its start.
    Endpoint("GET", _STORED, _RESPONSES, SSE, True, _RESUME, resumes=True),
    Endpoint("GET", _STORED, _RESPONSES, SSE, True, _STREAM),
    # OpenAI's /threads/…/messages only stores a message.
    Endpoint("POST", r"(?!.*/threads/).*/messages", _MESSAGES, SSE),
    # Google's Python SDK raises on a comment.
    Endpoint("POST", _STREAM_CONTENT, _GEMINI, SSE_WITHOUT_COMMENTS, True, "alt=sse"),
    Endpoint("POST", _STREAM_CONTENT, _GEMINI, JSON_ARRAY, True),
    Endpoint("POST", r".*/([^/]*):generateContent", _GEMINI, JSON, False),
    Endpoint("POST", f"{MODEL_PATH}converse-stream", _CONVERSE, AWS_EVENT_STREAM, True),
    Endpoint("POST", f"{MODEL_PATH}converse", _CONVERSE, JSON, False),
    Endpoint("POST", _INVOKE_STREAM, _ON_BEDROCK, AWS_EVENT_STREAM, True, is_shared=True),
    Endpoint("POST", f"{MODEL_PATH}invoke", _ON_BEDROCK, JSON, False, is_shared=True),
    Endpoint("POST", _ON_VERTEX, VertexMessages(), SSE),
    Endpoint("POST", r".*/api/(?:chat|generate)", DIALECTS["ollama"], NDJSON, is_shared=True),
    Endpoint("POST", r".*/completions", DIALECTS["openai-completions"], SSE, is_shared=True),
    Endpoint("POST", r".*/interactions", _INTERACTIONS, SSE, is_shared=True),
    Endpoint("GET", _INTERACTION, _INTERACTIONS, SSE, True, _AFTER_EVENT, True, is_shared=True),
    Endpoint("GET", _INTERACTION, _INTERACTIONS, SSE, True, _STREAM, is_shared=True),
    Endpoint("POST", r".*/v2/chat", DIALECTS["cohere-chat"], SSE, is_shared=True),
    ON_SOCKET,
)


@cache
def framings_of(dialect: Dialect, streamed: bool) -> tuple[Framing, ...]:
    """Those that a client can have asked for, where its endpoint is not known."""
    if not streamed:
        return (JSON,)
    own = (e.framing for e in ENDPOINTS if e.dialect.name == dialect.name)
    return tuple(framing for framing in own if framing.is_stream)


def streams_in_lines(dialect: Dialect) -> bool:
    return NDJSON in framings_of(dialect, streamed=True)


def mapped_endpoint(dialect: Dialect) -> Endpoint:
    """For a path that no row above names."""
    return Endpoint("POST", ".*", dialect, framings_of(dialect, streamed=True)[0], is_mapped=True)


def find_endpoint(method: str, path: str, query: str) -> Endpoint | None:
    """`path` is percent-decoded. A request that is not generation has no endpoint."""
    for endpoint in ENDPOINTS:
        if endpoint.matches(method, path, query):
            return endpoint
    return None
