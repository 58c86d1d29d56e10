"""Which key a call carries: the client's own, or one that the server holds.

A client's key goes only to the upstream that it named. Our tokens go nowhere.
"""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from lastword.net.bodies.fields import read_fields, write_fields
from lastword.net.bodies.long_json import JsonSpan, TooLongStringError, TooManyKeysError
from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.net.headers import Headers, to_upstream
from lastword.runtime.auth.access import Access
from lastword.runtime.auth.credentials import (
    KEY_HEADERS,
    KEY_PARAMETERS,
    SUBPROTOCOLS,
    TOKEN_COOKIE,
    bare_key,
    is_signed,
    keys,
    keys_in_subprotocols,
    parameters,
)
from lastword.runtime.auth.models import UNNAMED, further_models
from lastword.runtime.auth.tokens import MADE_TOKEN
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import COMMANDS, MAX_NAME_LENGTH, Dialect, Endpoint

# SDKs insist on a key. These ask for the server's; pages built on @adia-ai/llm send the second.
PLACEHOLDERS = (b"lastword", b"browser-uses-server-side-proxy-key")
MAX_FURTHER_MODELS = 100
# A list of what may pass, because a client's secret can stand in any header.
_NEUTRAL = (b"accept", b"accept-encoding", b"user-agent", b"traceparent", b"tracestate")
_OF_A_HANDSHAKE = (b"connection", b"upgrade", b"sec-websocket-")
# No escape or separator by which an upstream could read the path as another endpoint's.
_PLAIN_PATH = re.compile(rb"(?:[\w./:@-]|%3[Aa]|%40)*")
# Bedrock's model can be an ARN, whose slashes are escaped. `with_model` writes it anew.
_ARN = re.compile(rb"(?<=/model/)arn(?:[\w.:-]|%3[Aa]|%2[Ff])+(?=/[\w-]+$)")


def with_key(call: Call, request: ClientRequest, gate: Access, jwts: Collection[bytes]) -> Call:
    """The call as its own upstream gets it. `jwts` are those of the site's users in the request."""
    upstream = call.upstream
    if is_signed(request):
        if upstream.signer is not None:
            return _signed_anew(call, request, gate)
        call = replace(call, is_client_signed=True)
    if upstream.settings.lend_key and call.dialect and _lacks_own_key(request, gate, jwts):
        gate.check(request)
        return _with_needed(lent(call, upstream, call.info.model), request, gate)
    call.headers = _without_tokens(call.headers, gate, jwts)
    if call.query:
        call.query = b"&".join(
            pair
            for name, value, pair in parameters(call.query)
            if not (
                MADE_TOKEN.search(value) or (name in KEY_PARAMETERS and _is_ours(value, gate, jwts))
            )
        )
    return call


def for_socket(
    call: Call, request: ClientRequest, gate: Access, jwts: Collection[bytes], on: Endpoint | None
) -> Call:
    """A handshake. It gets the server's key only where each message is read `on` an endpoint."""
    upstream = call.upstream
    is_asked = upstream.settings.lend_key and _lacks_own_key(request, gate, jwts)
    if not (is_asked and (on or any(keys(request)))):
        return replace(with_key(call, request, gate, jwts), endpoint=on)
    gate.check(request)
    if on is None or upstream.signer:
        raise _not_lent("a key is not lent for a WebSocket whose models can't be checked")
    call.endpoint = on
    _check_path(call)
    if on.dialect.with_model(call.path, {}, "")[0] != call.path:
        raise _not_lent("a key is not lent for a WebSocket whose path names a model")
    call.headers = _without_tokens(call.headers, gate, jwts)
    sent, query = _without_account(call, upstream, on.dialect)
    sent += [pair for pair in call.headers if pair[0].startswith(_OF_A_HANDSHAKE)]
    call = replace(call, headers=sent, query=query, on_server_key=True)
    return _with_needed(call, request, gate)


def lent_command(message: bytes, upstream: Upstream, dialect: Dialect) -> bytes:
    """Any other message on such a socket. It is written anew, so none can hide a request."""
    fields = read_fields(message) or {}
    named = fields.get("type")
    named = named.value() if isinstance(named, JsonSpan) and len(named.view) < 100 else named
    is_plain = all(key == key.casefold() and key != "model" for key in fields)
    if not (isinstance(named, str) and named in COMMANDS and is_plain):
        raise _not_lent(f"a key is lent only for response.create and {', '.join(sorted(COMMANDS))}")
    _check_further_models(upstream, dialect, fields)
    return write_fields(fields)


def for_fallback(
    call: Call, request: ClientRequest, gate: Access, upstream: Upstream, model: str | None
) -> Call | None:
    """None if the fallback does not speak the call's dialect: relayed traffic is not translated."""
    if upstream.dialect and call.dialect and not upstream.dialect.serves(call.dialect):
        return None
    if upstream.holds_key:
        gate.check(request)
    return _with_needed(lent(call, upstream, model or call.info.model), request, gate)


def lent(call: Call, upstream: Upstream, model: str | None) -> Call:
    """The call on an upstream's key, if that key may be lent for it. Access is not checked here."""
    if upstream.holds_key:
        settings = upstream.settings
        if not settings.lend_key:
            raise _not_lent(f"upstream {upstream.name} does not lend its key: set lend_key")
        if model is None or not settings.lists(model):
            raise _not_listed(upstream, repr(model))
        _check_path(call)
        if model == call.info.model and len(model) >= MAX_NAME_LENGTH:  # it may be cut short
            raise _not_lent(f"a key is lent only for names of under {MAX_NAME_LENGTH} characters")
    return _redirected(call, upstream, model)


def _signed_anew(call: Call, request: ClientRequest, gate: Access) -> Call:
    """A client's signature is no key of its own here: it is for our address, and goes nowhere."""
    if call.dialect is None:
        raise _not_lent(f"upstream {call.upstream.name} signs only requests for generation")
    gate.check(request)
    return _with_needed(lent(call, call.upstream, call.info.model), request, gate)


def _with_needed(call: Call, request: ClientRequest, gate: Access) -> Call:
    """A call that was written anew has none of the client's headers, until its upstream asks."""
    if needed := call.upstream.needed_headers - KEY_HEADERS - dict(call.headers).keys():
        asked = [pair for pair in to_upstream(request.headers) if pair[0] in needed]
        call.headers += _without_tokens(asked, gate, ())
    return call


def _lacks_own_key(request: ClientRequest, gate: Access, jwts: Collection[bytes]) -> bool:
    given = (key for key in keys(request) if key and key not in PLACEHOLDERS)
    return all(_is_ours(key, gate, jwts) for key in given)


def _check_path(call: Call) -> None:
    if not _has_plain_path(call):
        raise _not_lent("a key is not lent for a path with escapes or special characters")
    if _is_mapped_loosely(call):
        raise _not_lent("a key is not lent for a path that only a * in paths maps")


def _has_plain_path(call: Call) -> bool:
    names_model = call.endpoint is not None and call.endpoint.names_model
    return bool(_PLAIN_PATH.fullmatch(_ARN.sub(b"", call.path) if names_model else call.path))


def _is_mapped_loosely(call: Call) -> bool:
    """What a `*` stands for could name another model than the body does."""
    if call.endpoint is None or not call.endpoint.is_mapped:
        return False
    path = unquote(call.path).rstrip("/")
    return all(path != mapped.rstrip("/") for mapped in call.upstream.settings.paths)


def _redirected(call: Call, upstream: Upstream, model: str | None) -> Call:
    """The call with nothing of the client's account in it, and with the upstream's key, if any.

    The body is written anew, so that the upstream can't read another model in it than we did.
    """
    dialect, request = call.dialect, read_fields(call.plain_body)
    is_lent = upstream.holds_key
    if dialect is None or request is None:
        raise HttpError(400, "invalid_request", "expected a JSON object as the request's body")
    if is_lent:
        _check_further_models(upstream, dialect, request)
    path = call.path
    if model and (is_lent or model != call.info.model):  # `info` has a long name cut short
        path, request = dialect.with_model(path, request, model)
    body = write_fields(request)
    sent, query = _without_account(call, upstream, dialect)
    sent += [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return replace(
        call,
        upstream=upstream,
        path=path,
        query=query,
        headers=sent,
        body=body,
        plain_body=body,
        info=replace(call.info, model=model),
        on_server_key=True,  # or on none: either way, a refused key is not the client's
        is_client_signed=False,
    )


def _without_account(call: Call, upstream: Upstream, dialect: Dialect) -> tuple[Headers, bytes]:
    """Its headers, with the upstream's key, and its query."""
    sent = [pair for pair in call.headers if pair[0] in (*_NEUTRAL, *dialect.format_headers)]
    pairs = (pair for name, _, pair in parameters(call.query) if name in dialect.format_parameters)
    return sent + upstream.credentials(dialect), b"&".join(pairs)


def _check_further_models(upstream: Upstream, dialect: Dialect, fields: dict[str, Any]) -> None:
    if any(key.casefold() in dialect.routing_keys for key in fields):
        raise _not_lent("a key is not lent for a request that lets the provider choose the model")
    try:
        for count, model in enumerate(further_models(fields)):
            if count >= MAX_FURTHER_MODELS:
                raise _not_lent(f"a key is not lent for over {MAX_FURTHER_MODELS} further models")
            if len(model) >= MAX_NAME_LENGTH or not upstream.settings.lists(model):
                named = f"{model[:MAX_NAME_LENGTH]!r}, which the request also names"
                raise _not_listed(upstream, "a tool that names none" if model == UNNAMED else named)
    except RecursionError:
        raise HttpError(400, "invalid_request", "the request is nested too deeply") from None
    except (ValueError, TooLongStringError, TooManyKeysError):
        raise HttpError(
            400, "invalid_request", "the request has a setting too large to check"
        ) from None


def _is_ours(key: bytes, gate: Access, jwts: Collection[bytes]) -> bool:
    return key in jwts or gate.is_token(key) or MADE_TOKEN.search(key) is not None


def _offers_ours(offer: bytes, gate: Access, jwts: Collection[bytes]) -> bool:
    offered = (offer.strip(), *keys_in_subprotocols(offer))
    return any(key in PLACEHOLDERS or _is_ours(key, gate, jwts) for key in offered)


def _without_tokens(headers: Headers, gate: Access, jwts: Collection[bytes]) -> Headers:
    sent: Headers = []
    for name, value in headers:
        if name == b"cookie":
            others = (c for c in value.split(b";") if c.partition(b"=")[0].strip() != TOKEN_COOKIE)
            if not (value := b";".join(c for c in others if not MADE_TOKEN.search(c)).strip()):
                continue
        elif name == SUBPROTOCOLS:
            offers = (offer for offer in value.split(b",") if not _offers_ours(offer, gate, jwts))
            if not (value := b",".join(offers).strip()):
                continue
        if not (name in KEY_HEADERS and _is_ours(bare_key(value), gate, jwts)):
            sent.append((name, value))
    if MADE_TOKEN.search(b" ".join([value for _, value in sent])):  # one search, as a rule in vain
        return [pair for pair in sent if not MADE_TOKEN.search(pair[1])]
    return sent


def _not_listed(upstream: Upstream, asked: str) -> HttpError:
    listed = ", ".join(upstream.settings.models)
    return _not_lent(f"upstream {upstream.name} lends its key for {listed}, not {asked}")


def _not_lent(message: str) -> HttpError:
    return HttpError(403, "key_not_lent", message)
