"""Turns a client's request into a call, or refuses it."""

import httpx
from starlette.types import Scope

from lastword.compression import inflate_whole
from lastword.refusal import Refusal
from lastword.relay import headers
from lastword.relay.call import Call
from lastword.relay.client import Client
from lastword.relay.upstream import Upstream
from lastword.settings.schema import MODES
from lastword_auditor.dialects import DEFAULT_DIALECT, DIALECTS, generation_dialect
from lastword_auditor.dialects.base import Dialect

_EMPTY = httpx.ByteStream(b"")


class Intake:
    def __init__(self, scope: Scope) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.raw_path: bytes = scope["raw_path"]
        self.query: bytes = scope["query_string"]
        self.headers: headers.Headers = scope["headers"]
        self.header = dict(self.headers).get
        self.dialect = generation_dialect(self.method, self.path, self.query.decode("latin-1"))
        self.caller = headers.as_text(self.header(b"x-lastword-caller", b"")) or None

    @property
    def origin(self) -> str:
        return f"http://{headers.as_text(self.header(b'host', b'localhost'))}"

    def error_dialect(self, upstream: Upstream | None) -> Dialect:
        """The format in which this client expects an error."""
        told = (
            d for d in DIALECTS.values() if d.telltale_header and self.header(d.telltale_header)
        )
        return self.dialect or next(told, upstream and upstream.dialect) or DEFAULT_DIALECT

    def refuse_upgrade(self) -> None:
        upgrade = self.header(b"upgrade", b"").lower()
        if b"websocket" in upgrade:
            # Codex falls back to HTTP on this status at once, and on any other after many tries.
            raise Refusal(426, "upgrade_refused", "WebSockets are not relayed: use HTTP")
        if upgrade and self._has_body and b"upgrade" in self.header(b"connection", b"").lower():
            # The HTTP parser takes such a body for the new protocol's first bytes, and drops it.
            message = "a request with a body can't ask for an upgrade: set the client to HTTP/1.1"
            raise Refusal(400, "upgrade_refused", message)

    def mode(self, upstream: Upstream) -> str:
        asked = headers.as_text(self.header(b"x-lastword-mode", b"")).lower()
        if asked and asked not in MODES:
            message = f"x-lastword-mode must be one of {', '.join(MODES)}, not {asked!r}"
            raise Refusal(400, "invalid_mode", message)
        settings = upstream.settings
        if asked == "hold" and not (settings.allow_hold or settings.mode == "hold"):
            message = "x-lastword-mode may be hold only where the setting allow_hold is true"
            raise Refusal(403, "hold_not_allowed", message)
        return asked or settings.mode

    async def to_call(
        self, client: Client, upstream: Upstream, path: bytes, limit: int, mode: str
    ) -> Call:
        """A generation request is read whole, for its model. Any other body streams through."""
        sent = headers.to_upstream(self.headers)
        length = self.header(b"content-length")
        if self.dialect is None:
            if length is not None:
                sent.append((b"content-length", length))
            elif self._has_body:
                sent.append((b"transfer-encoding", b"chunked"))
            if not self._has_body:
                client.watch()
            upload = client if self._has_body else _EMPTY
            return Call(
                upstream=upstream,
                method=self.method,
                path=path,
                query=self.query,
                headers=sent,
                body=upload,
            )

        fits = int(length or 0) <= limit
        if not fits or (body := await client.read(limit, upstream.client_patience)) is None:
            message = f"the request's body is larger than max_request_bytes ({limit} bytes)"
            raise Refusal(413, "request_too_large", message)
        if body or length is not None:
            sent.append((b"content-length", b"%d" % len(body)))
        if mode != "observe":
            sent = [*headers.without(sent, b"accept-encoding"), (b"accept-encoding", b"identity")]
        encoding = self.header(b"content-encoding")
        plain = (inflate_whole(encoding, body, limit) or b"") if encoding else body
        return Call(
            upstream=upstream,
            method=self.method,
            path=path,
            query=self.query,
            headers=sent,
            body=httpx.ByteStream(body),
            dialect=self.dialect,
            ask=self.dialect.read_request(self.method, self.path.rstrip("/"), plain),
            plain_body=plain,
            inflates_reply=mode != "observe",
        )

    @property
    def _has_body(self) -> bool:
        return bool(self.header(b"transfer-encoding") or int(self.header(b"content-length", b"0")))
