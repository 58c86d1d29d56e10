"""`@adia-ai/llm`'s proxy mode: its request is written for the provider, and relayed, guarded."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from lastword import access
from lastword.refusal import Refusal
from lastword.relay.exchange import Exchange
from lastword.relay.service import Relay
from lastword_harness.frontends.completion import CompletionRequest
from lastword_harness.models.base_url import path_below


def is_completion(body: Mapping[str, Any]) -> bool:
    return "provider" in body and "messages" in body


class Completion(Response):
    def __init__(self, relay: Relay, scope: Scope, body: Mapping[str, Any]) -> None:
        relay.access.check(scope)
        asked = CompletionRequest.parse(body)
        upstream = relay.upstreams[asked.provider]
        if upstream.key is not None and not upstream.settings.lend_key:
            words = f"upstream {upstream.name} does not lend its key: set lend_key and models"
            raise Refusal(403, "key_not_lent", words)
        wire = asked.codec.encode(asked.model_request(), asked.model, "", asked.stream)
        path = f"/{upstream.name}{path_below(upstream.base_path.decode(), asked.codec, wire)}"
        self.background = None
        self._relay = relay
        self._content = wire.content()

        # Of the browser's headers, only what the relay needs to check access once more.
        needed = (b"host", b"x-lastword-caller")
        headers = [(name, value) for name, value in scope["headers"] if name in needed]
        tokens = (*access.credentials(scope), *access.cookie_tokens(scope))
        headers += [(access.TOKEN_HEADER, token) for token in tokens]
        headers += [(name.lower().encode(), value.encode()) for name, value in wire.headers.items()]
        headers += [(b"content-type", b"application/json")]
        headers += [(b"content-length", b"%d" % len(self._content))]
        self._scope = {
            **scope,
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": wire.query.encode(),
            "headers": headers,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self._content}]

        async def receive_ours() -> Message:
            return unread.pop() if unread else await receive()

        await Exchange(self._relay, self._scope, receive_ours, send, is_chat=True).run()
