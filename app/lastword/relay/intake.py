"""Turns a client's request into a call, or refuses it."""

import math
import re
from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import unquote

from msgspec.structs import replace

from lastword.net import headers, site
from lastword.net.bodies.memory import Share
from lastword.net.bodies.reader import BodyReader
from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.records.origin import origin_of
from lastword.relay.client import Client
from lastword.relay.delivery.failure import unaudited_stream
from lastword.relay.locations import URL_HEADERS, Locations
from lastword.relay.routes import path_to, prefix_of, route
from lastword.runtime.auth.lending import for_fallback, with_key
from lastword.runtime.config import Config
from lastword.settings.schema import MODES
from lastword.upstream.call import NOT_GENERATION, Call
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import (
    DEFAULT_DIALECT,
    DIALECTS,
    Dialect,
    StreamSigns,
    find_endpoint,
    mapped_endpoint,
    may_be_answered,
)
from lastword_harness.support.long_work import run_work

_REWRITTEN = URL_HEADERS | {b"set-cookie"}
_SECONDS = re.compile(rb"\d{1,9}(\.\d{1,20})?")


class Intake:
    """What it has found out stands in its attributes, for the record of a refused request too."""

    def __init__(self, request: ClientRequest, config: Config) -> None:
        self.request = request
        self.config = config
        self.path = request.raw_path
        self.endpoint = find_endpoint(request.method, request.path, request.query.decode("latin-1"))
        self.caller = headers.as_text(request.header(b"x-lastword-caller")) or None
        self.origin = origin_of(request)
        if self.caller is None and config.settings.caller_from_user_agent:
            self.caller = self.origin.client
        self.upstream: Upstream | None = None
        self.mode: str | None = None
        self.info = NOT_GENERATION
        self.signs: StreamSigns | None = None  # where it could be a stream that is not audited
        self._path_below = b""
        self._is_browser = site.is_browser(request)

    def route(self) -> Upstream:
        self.upstream, self._path_below = route(
            self.config.upstreams, self.request, self.config.settings.root_path
        )
        self._settle_endpoint(self.upstream)
        self.mode = self._mode(self.upstream)
        return self.upstream

    async def to_call(self, upstream: Upstream, client: Client, share: Share) -> Call:
        """A generation request is read whole, for its model. Any other body streams through."""
        await self.config.access.check_upstream(self.request, upstream)
        signs = self.signs if upstream.settings.refuse_unaudited else None
        if self.endpoint or (signs and signs.may_be_json):
            call = await self._read_whole(upstream, client, share)
        else:
            call = self._streamed_through(upstream, client)
        if signs and signs.is_asked and not call.is_audited:
            raise unaudited_stream(upstream.name)
        call.refuses_stream = signs is not None
        call.declared_timeout = self._declared_timeout()
        jwts = await self.config.users.jwts_in(self.request)
        is_long = upstream.settings.lend_key and call.is_long
        gate = self.config.access
        return await run_work("relay", is_long, with_key, call, self.request, gate, jwts)

    async def redirect(self, call: Call, to: Upstream, model: str | None) -> Call | None:
        """The call for a fallback, or None if that can't serve it."""
        request, gate = self.request, self.config.access
        await gate.check_upstream(request, to)
        return await run_work("relay", call.is_long, for_fallback, call, request, gate, to, model)

    def reply_headers(self, call: Call, head: headers.Headers) -> headers.Headers:
        """No script runs in a browser, and its URLs and cookies lead back to the same upstream."""
        if self._is_browser:
            head = [*head, site.SANDBOX]
        if dict(head).keys().isdisjoint(_REWRITTEN):
            return head
        request, root, path = self.request, self.config.settings.root_path, None
        is_asked = call.upstream is self.upstream
        is_own = is_asked and not call.on_server_key
        to_path = partial(path_to, request, self._path_below, root)
        head = Locations(request, call, to_path, is_own).rewrite(head)
        is_needed = is_asked and b"cookie" in call.upstream.needed_headers
        if is_needed or (is_own and not self._is_browser):
            path = prefix_of(request, self._path_below, root)
        return site.with_cookies_below(head, path, request.scheme == "https")

    def keep_alive(self, upstream: Upstream) -> float | None:
        """Seconds between paddings, if they are asked for."""
        return upstream.settings.keep_alive

    def error_dialect(self) -> Dialect:
        """The format in which this client expects an error."""
        if self.endpoint is not None:
            return self.endpoint.dialect
        header = self.request.header
        told = (d for d in DIALECTS.values() if d.telltale_header and header(d.telltale_header))
        return next(told, self.upstream and self.upstream.dialect) or DEFAULT_DIALECT

    def _settle_endpoint(self, upstream: Upstream) -> None:
        """The upstream's own `paths` overrule the built-in ones."""
        request, settings = self.request, upstream.settings
        named = settings.dialect_at(unquote(self._path_below)) if settings.paths else None
        if named and (request.method == "POST" or named not in DIALECTS):
            self.endpoint = mapped_endpoint(DIALECTS[named]) if named in DIALECTS else None
            needs_signs = self.endpoint is not None
        elif self.endpoint:
            needs_signs = self.endpoint.is_shared
        else:
            needs_signs = may_be_answered(request.method, unquote(self._path_below))
        if needs_signs:
            accept, media_type = request.header(b"accept"), request.header(b"content-type")
            self.signs = StreamSigns(request.path, request.query, accept, media_type)

    def _mode(self, upstream: Upstream) -> str:
        asked = headers.as_text(self.request.header(b"x-lastword-mode")).lower()
        if asked and asked not in MODES:
            message = f"x-lastword-mode must be one of {', '.join(MODES)}, not {asked!r}"
            raise HttpError(400, "invalid_mode", message)
        settings = upstream.settings
        if asked == "hold" and not (settings.allow_hold or settings.mode == "hold"):
            message = "x-lastword-mode may be hold only where the setting allow_hold is true"
            raise HttpError(403, "hold_not_allowed", message)
        return asked or settings.mode

    def _declared_timeout(self) -> float:
        """OpenAI's and Anthropic's SDKs say how long they will wait."""
        header = self.request.header
        said = header(b"x-stainless-read-timeout") or header(b"x-stainless-timeout")
        return float(said) if said and _SECONDS.fullmatch(said) else math.inf

    def _headers_for(self, upstream: Upstream) -> headers.Headers:
        crossing = headers.to_upstream(self.request.headers)
        sent = site.without_user(crossing, self._is_browser, upstream.needed_headers)
        return [*sent, headers.VIA]

    def _streamed_through(self, upstream: Upstream, client: Client) -> Call:
        request, sent = self.request, self._headers_for(upstream)
        if length := request.header(b"content-length"):
            sent.append((b"content-length", length))
        elif request.has_body:
            sent.append((b"transfer-encoding", b"chunked"))
        if not request.has_body:
            client.watch()
        body = _read_for_signs(client, self.signs) if self.signs else client
        return Call(
            upstream=upstream,
            method=request.method,
            path=self._path_below,
            query=request.query,
            headers=sent,
            body=body if request.has_body else b"",
        )

    async def _read_whole(self, upstream: Upstream, client: Client, share: Share) -> Call:
        request, settings = self.request, upstream.settings
        copies = settings.lend_key + bool(settings.fallbacks)  # each writes the body anew
        limits = self.config.settings
        reader = BodyReader(limits.max_request_bytes, limits.max_json_values, share, copies)
        body = await reader.read(request, partial(client.read, upstream.client_timeouts))
        sent = self._headers_for(upstream)
        if body.sent or request.header(b"content-length"):
            sent.append((b"content-length", b"%d" % len(body.sent)))
        self._read_outline(body.outline)
        is_protected = self.mode != "observe" and bool(self.endpoint) and not self.info.is_foreign
        if is_protected:
            sent = [*headers.without(sent, b"accept-encoding"), (b"accept-encoding", b"identity")]
        return Call(
            upstream=upstream,
            method=request.method,
            path=self._path_below,
            query=request.query,
            headers=sent,
            body=body.sent,
            endpoint=self.endpoint,
            info=self.info,
            plain_body=body.plain,
            outline=body.outline,
            inflates_reply=is_protected,
            stops_at_loop=is_protected,
        )

    def _read_outline(self, outline: bytes) -> None:
        endpoint, signs = self.endpoint, self.signs
        if endpoint:
            self.info = endpoint.read_request(self.request.path, outline)
            if endpoint.is_mapped and signs and signs.is_asked:  # by its path, query or headers
                self.info = replace(self.info, streamed=True)
            # A path that names a model asks for generation, even in a format that we can't judge.
            if self.info.is_foreign and not endpoint.names_model:
                self.endpoint, self.info = None, NOT_GENERATION
        if signs:
            signs.read(outline)


async def _read_for_signs(client: Client, signs: StreamSigns) -> AsyncIterator[bytes]:
    async for piece in client:
        signs.read(piece)
        yield piece
