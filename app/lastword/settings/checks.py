"""What no single setting can show: whether they fit each other, and the environment."""

import re
from collections.abc import Iterator, Mapping

from lastword.settings.certificate import untimely
from lastword.settings.fields import DEFAULT_SEGMENTS, OWN_SEGMENTS, Target
from lastword.settings.schema import BUILT_IN_UPSTREAMS, Settings, UpstreamSettings
from lastword_auditor.wire import DEFAULT_DIALECT, DIALECTS, assumed_dialect


def find_mistakes(settings: Settings, environ: Mapping[str, str]) -> Iterator[str]:
    if (settings.tls_cert_file is None) != (settings.tls_key_file is None):
        yield "tls_cert_file, tls_key_file: expected both, or neither"
    if settings.jwks_url and not settings.jwt_issuer:
        why = "without it, a provider's own JWT can't be told from a user's while the keys are down"
        yield f"jwks_url: expected jwt_issuer too, the `iss` of your users' JWTs: {why}"
    # A proxy may have taken it off already, and then we would take off part of the route.
    first, _, rest = settings.root_path[1:].partition("/")
    if first in {*settings.upstreams, *DEFAULT_SEGMENTS} or (first in OWN_SEGMENTS and not rest):
        yield f"root_path: /{first} is also a route below it: choose another"
    is_capturing = any(settings.upstream(name).capture != "off" for name in settings.upstreams)
    if is_capturing and not settings.stream_log:
        yield "capture: captures are kept in the stream log: expected stream_log = true"
    for name, upstream in settings.upstreams.items():
        mistakes = (
            *_key_mistakes(name, upstream, environ),
            *_fallback_mistakes(name, upstream, settings),
            *_severity_mistakes(settings.upstream(name)),
        )
        yield from (f"upstreams.{name}.{mistake}" for mistake in mistakes)
        # Or the built-in one would stay as it is, and send its traffic to the provider.
        if name != name.lower() and name.lower() in settings.upstreams:
            yield f"upstreams.{name}: only its case differs from {name.lower()}: write it so"


def find_surprises(settings: Settings, environ: Mapping[str, str]) -> Iterator[str]:
    """Settings that are allowed, and may not do what they seem to."""
    cert_file, key_file = settings.tls_cert_file, settings.tls_key_file
    if cert_file and key_file and (fault := untimely(cert_file, key_file)):
        yield f"the certificate {fault}, so clients will refuse it: see {cert_file}"
    for name, agent in settings.agents.items():
        if agent.asks_for_claims and not (settings.jwt_secret or settings.jwks_url):
            yield f"agent {name} asks for claims, but limits nobody: set jwt_secret or jwks_url"
    for name, upstream in settings.upstreams.items():
        if upstream.aws_region and not (upstream.lend_key or settings.agents):
            yield f"{name} will sign no relayed request, unless you set lend_key and models"
        for target in upstream.fallbacks:
            fallback = settings.upstreams[target.upstream]
            about = f"relayed requests to {name} will not fall back on {target}"
            if _has_agents(name, settings) and _is_dialect_a_guess(fallback, upstream, target):
                guess = f"agents will call {target} in {DEFAULT_DIALECT.name}"
                yield f"{guess}: if it speaks another dialect, set its dialect"
            if _speaks_another_dialect(fallback, upstream):
                yield f"{about}: it speaks {fallback.dialect}, so only agents will"
            elif (fallback.key_in(environ) or fallback.aws_region) and not fallback.lend_key:
                yield f"{about}: its key is for agents alone, unless you set lend_key"
            elif fallback.api_key_env and not fallback.key_in(environ):
                unset = fallback.api_key_env
                yield f"{name} will fall back on {target} with no key at all: {unset} is not set"
            elif fallback.lend_key and target.model and not fallback.lists(target.model):
                yield f"{about}: upstreams.{target.upstream}.models does not list that model"


def _key_mistakes(
    name: str, upstream: UpstreamSettings, environ: Mapping[str, str]
) -> Iterator[str]:
    variable, file = upstream.api_key_env, upstream.api_key_file
    setting = "api_key_file" if file else "api_key_env"
    place = f"the file {file}" if file else variable and f"the variable {variable}"
    optional = variable == BUILT_IN_UPSTREAMS.get(name, {}).get("api_key_env")
    try:
        key = upstream.key_in(environ)
    except ValueError as error:
        yield f"{setting}: {error}"
        return
    if upstream.aws_region:
        if place is not None:
            unused = f"the key in {file or variable} would go unused"
            yield f"aws_region: {unused}: expected no {setting}"
    elif file and not optional:
        yield "api_key_file: expected it or api_key_env, but not both"
    elif upstream.lend_key and place is None:
        yield "lend_key: expected api_key_env too, to name the variable that holds the key"
    elif key is None and (upstream.lend_key or not optional):
        yield f"api_key_env: expected a key in {place}, which is not set"
    elif key and not re.fullmatch(r"[ -~]+", key):
        yield f"{setting}: expected one line of ASCII in {place}"
    if upstream.lend_key and not upstream.models:
        yield "lend_key: expected models too, to list the models that the key may be spent on"


def _severity_mistakes(upstream: UpstreamSettings) -> Iterator[str]:
    for code in upstream.tolerate:
        if code in upstream.fail_on:
            yield f"tolerate: {code} is in fail_on too: expected it in only one of them"


def _fallback_mistakes(name: str, upstream: UpstreamSettings, settings: Settings) -> Iterator[str]:
    for target in upstream.fallbacks:
        fallback = settings.upstreams.get(target.upstream)
        if fallback is None:
            known = ", ".join(settings.upstreams)
            yield f"fallbacks: expected one of {known}, not {target.upstream!r}"
        elif target.upstream == name and target.model is None:
            yield f'fallbacks: expected another upstream, or a model: "{name}/MODEL"'
        elif _speaks_another_dialect(fallback, upstream) and not _has_agents(name, settings):
            speaks = f"{target.upstream} speaks {fallback.dialect}"
            yield f"fallbacks: {speaks}: expected {upstream.dialect}, as no agent uses {name}"


def _speaks_another_dialect(fallback: UpstreamSettings, upstream: UpstreamSettings) -> bool:
    if not (upstream.dialect and fallback.dialect):
        return False
    ours, theirs = DIALECTS[upstream.dialect], DIALECTS[fallback.dialect]
    return not (ours.serves(theirs) or theirs.serves(ours))


def _is_dialect_a_guess(
    fallback: UpstreamSettings, upstream: UpstreamSettings, target: Target
) -> bool:
    """An unknown model at a server of the upstream's dialect, or at a chat server."""
    ours = DIALECTS.get(upstream.dialect or "", DEFAULT_DIALECT)
    return not (fallback.dialect or ours.serves(assumed_dialect(ours, target.model)))


def _has_agents(name: str, settings: Settings) -> bool:
    """An agent with no `model` here has one in its Python object, at any upstream."""
    return any(a.model is None or a.model.upstream == name for a in settings.agents.values())
