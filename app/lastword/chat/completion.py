"""`@adia-ai/llm`'s proxy mode: its request is written for the provider, and relayed, guarded."""

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lastword.chat.calls import write_call
from lastword.net.asgi import hand_over
from lastword.net.bodies.long_json import load
from lastword.net.bodies.memory import Share
from lastword.net.bodies.reader import SMALL_BYTES
from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.relay.client import Client
from lastword.relay.exchange import Exchange
from lastword.relay.intake import Intake
from lastword.relay.padding import PADDING_SECONDS
from lastword.runtime.auth.lending import lent
from lastword.runtime.config import Config
from lastword.runtime.service import Service
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_harness.frontends.completion import CompletionRequest
from lastword_harness.models.codecs.base import AS_UTF_8
from lastword_harness.support.large_json import write
from lastword_harness.support.long_work import run_work


def is_completion(body: Mapping[str, Any]) -> bool:
    return "provider" in body and "messages" in body


class Completion(Response):
    def __init__(
        self, service: Service, config: Config, request: ClientRequest, asked: CompletionRequest
    ) -> None:
        upstream = config.upstreams[asked.provider]
        if upstream.holds_key and not upstream.settings.lend_key:
            words = f"upstream {upstream.name} does not lend its key: set lend_key and models"
            raise HttpError(403, "key_not_lent", words)
        call = _written(asked, upstream, asked.model)
        if upstream.settings.fallbacks:  # as bytes, since their memory can be counted
            call.written_from = write(asked.model_dump(by_alias=True), AS_UTF_8)
        self.background = None
        self._service = service
        self._intake = _WrittenIntake(request, config, call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hand_over(scope, lambda downstream: Exchange(self._service, self._intake, downstream).run())


class _WrittenIntake(Intake):
    """For a call that is written already. It is always guarded, and kept alive."""

    def __init__(self, request: ClientRequest, config: Config, call: Call) -> None:
        super().__init__(request, config)
        self._call = call
        self.path = b"/%b%b" % (call.upstream.name.encode(), call.path)
        self.endpoint, self.info = call.endpoint, call.info

    def route(self) -> Upstream:
        self.upstream = upstream = self._call.upstream
        self.mode = "guard" if upstream.settings.mode == "observe" else upstream.settings.mode
        return upstream

    async def to_call(self, upstream: Upstream, client: Client, share: Share) -> Call:
        client.watch()
        call = await run_work(
            "chat", self._call.is_long, lent, self._call, upstream, self.info.model
        )
        self._call.drop_body()
        share.settle(len(call.plain_body) + 2 * len(call.written_from))  # it, and a fallback's body
        return call

    async def redirect(self, call: Call, to: Upstream, model: str | None) -> Call | None:
        is_long = len(call.written_from) > SMALL_BYTES
        anew = await run_work("chat", is_long, _written_anew, call.written_from, to, model)
        return await super().redirect(anew, to, model)

    def keep_alive(self, upstream: Upstream) -> float:
        return upstream.settings.keep_alive or PADDING_SECONDS


def _written(asked: CompletionRequest, upstream: Upstream, model: str) -> Call:
    return write_call(upstream, model, asked.codec, asked.model_request(), "relay", asked.stream)[0]


def _written_anew(written_from: bytes, upstream: Upstream, model: str | None) -> Call:
    """By the fallback's own profile, and in the dialect that the page reads."""
    asked = CompletionRequest.parse(load(written_from))
    return _written(asked, upstream, model or asked.model)
