"""Which upstream a path means, and what is left of the path for it."""

import re
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.net.headers import as_text
from lastword.settings.fields import DEFAULT_SEGMENTS, OWN_SEGMENTS
from lastword.settings.schema import DEFAULT_UPSTREAM
from lastword.upstream.upstream import Upstream

_ALIAS = b"/api/llm/"
_LIVE = (b"/ws/", b"//ws/")  # Gemini Live. Its SDKs double the slash after a bare origin
# However the upstream reads it: with escapes, with backslashes, or with path parameters.
_PARENT_SEGMENT = re.compile(rb"[/\\]\.\.($|[/\\;])")


def is_relayed(raw_path: bytes) -> bool:
    first = raw_path[1:].partition(b"/")[0].decode("latin-1")
    return raw_path.startswith((_ALIAS, *_LIVE)) or (first != "" and first not in OWN_SEGMENTS)


def route(
    upstreams: Mapping[str, Upstream], request: ClientRequest, root: str = ""
) -> tuple[Upstream, bytes]:
    raw_path = request.raw_path
    first, slash, rest = raw_path.removeprefix(_ALIAS).removeprefix(b"/").partition(b"/")
    name, path = first.decode("latin-1"), slash + rest
    is_upload = name == "upload" and name not in upstreams and _begins_upload(rest, request.query)
    is_live = raw_path.startswith(_LIVE) and "ws" not in upstreams and request.asks_for_socket
    if (name in DEFAULT_SEGMENTS or is_upload or is_live) and not raw_path.startswith(_ALIAS):
        name, path = DEFAULT_UPSTREAM, raw_path
    if name not in upstreams:
        raise HttpError(404, "unknown_upstream", _directions(name, upstreams, request, root))
    if climbs(path):
        raise HttpError(
            400, "invalid_path", "a '..' in the path would leave the upstream's base URL"
        )
    return upstreams[name], path


def climbs(path: bytes) -> bool:
    return _PARENT_SEGMENT.search(unquote_to_bytes(path) if b"%" in path else path) is not None


def path_to(request: ClientRequest, path_below: bytes, root: str, other: bytes) -> bytes:
    """How this client would write another path below the same upstream's base."""
    prefix = request.raw_path.removesuffix(path_below)
    if not (prefix or _is_versioned(other[1:])):
        prefix = b"/" + DEFAULT_UPSTREAM.encode()
    return root.encode() + prefix + other


def prefix_of(request: ClientRequest, path_below: bytes, root: str) -> bytes:
    """How every path to the same upstream begins, as this client writes them."""
    prefix = request.raw_path.removesuffix(path_below)
    return root.encode() + (prefix or b"/" + path_below[1:].partition(b"/")[0])


def _is_versioned(path: bytes) -> bool:
    return path.partition(b"/")[0].decode("latin-1") in DEFAULT_SEGMENTS


def _begins_upload(rest: bytes, query: bytes) -> bool:
    """Gemini's. One that has an id may have begun at another upstream, and must name its own."""
    return _is_versioned(rest) and b"upload_id=" not in query


def _directions(
    name: str, upstreams: Mapping[str, Upstream], request: ClientRequest, root: str
) -> str:
    origin = f"{request.scheme}://{as_text(request.header(b'host') or b'localhost')}{root}"
    # A guess could send one provider's key to another.
    problem = (
        "there is no default upstream (`--upstream URL` sets one)"
        if name == DEFAULT_UPSTREAM
        else f"no upstream is called {name[:64]!r}"
    )
    urls = ", ".join(f"{origin}/{known}" for known in upstreams)
    example = f"{origin}/openai/v1"
    return f"{problem}. Begin base_url with one of {urls}. OpenAI's SDKs need {example}"
