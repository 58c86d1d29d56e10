"""Calls that Lastword writes itself, through one of the harness's codecs."""

import dataclasses

from msgspec.structs import replace

from lastword.net.bodies.outline import outline_of
from lastword.settings.fields import Target
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs.base import Codec, WireRequest, path_below, query_of
from lastword_harness.models.profile import Profile


@dataclasses.dataclass(frozen=True, slots=True)
class Written:
    """What reading a call's reply takes."""

    wire: WireRequest  # without its body
    profile: Profile
    has_effects: bool  # at the provider, as its own tools can have


def write_call(
    upstream: Upstream, model: str, codec: Codec, request: ModelRequest, source: str, stream: bool
) -> tuple[Call, Written]:
    """The call is on the upstream's own key."""
    profile = upstream.profile(model, codec.dialect)
    if source == "relay":  # the client gets the reply as it is, so no name could be turned back
        profile["names_begin_with_letter"] = False
    wire = codec.encode(request, model, str(Target(upstream.name, model)), stream, profile)
    path, body = path_below(upstream.base_path.decode(), codec, wire, profile), wire.content()
    outline = outline_of(body)
    endpoint, asked = wire.as_audited(outline)
    headers = [(name.lower().encode(), value.encode()) for name, value in wire.headers.items()]
    headers += [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(body)),
        (b"accept-encoding", b"identity"),
        (b"user-agent", b"lastword"),
        *upstream.credentials(endpoint.dialect),
    ]
    call = Call(
        upstream=upstream,
        method="POST",
        path=path.encode(),
        query=query_of("", wire, profile).encode(),
        headers=headers,
        body=body,
        endpoint=endpoint,
        info=replace(asked, model=model),
        plain_body=body,
        outline=outline,
        source=source,
        inflates_reply=True,
        on_server_key=True,
    )
    has_effects = endpoint.dialect.replay_limits(wire.body).has_effects
    return call, Written(dataclasses.replace(wire, body={}), profile, has_effects)
