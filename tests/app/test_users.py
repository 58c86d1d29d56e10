"""JWTs that are checked against the keys which a site publishes."""

import gzip
import json
import time
import tracemalloc

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.runtime.auth import jwts
from lastword.runtime.auth.access import Access
from lastword.runtime.auth.users import Users
from lastword.settings import Settings
from tests.support.upstream import Reply, Upstream

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
}
SITE = {"iss": "shop", "aud": "chat"}


def published(*algorithms):
    def public(name):
        algorithm = jwt.get_algorithm_by_name(name)
        return algorithm.to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name}

    return Reply([json.dumps({"keys": list(map(public, algorithms))})])


def token(algorithm="RS256", kid=None, key=None, **claims):
    claims = {"sub": "ann", "exp": time.time() + 600, **SITE, **claims}
    return jwt.encode(claims, key or KEYS[algorithm], algorithm, {"kid": kid or algorithm})


@pytest.fixture
def site():
    with Upstream() as site:
        site.script(published(*KEYS))
        yield site


@pytest.fixture
def who(site):
    """The user's id, or the refusal's status."""
    settings = Settings(jwks_url=f"{site.url}/keys", jwt_issuer="shop", jwt_audience="chat")
    users = Users(settings, Access(settings, []))

    async def who(token):
        headers = [(b"authorization", f"Bearer {token}".encode())]
        try:
            return (await users.identify(ClientRequest(headers=headers))).id
        except HttpError as refusal:
            return refusal.status

    return who


@pytest.fixture
def wait(monkeypatch):
    now = [0]
    monkeypatch.setattr(jwts, "monotonic", lambda: now[0])

    def wait(seconds):
        now[0] += seconds

    return wait


async def test_keys_are_fetched_once(who, site, wait):
    assert [await who(token(algorithm)) for algorithm in KEYS] == ["ann", "ann"]
    assert [await who(token(kid=f"made-up-{n}")) for n in range(3)] == [401] * 3
    assert len(site.requests) == 1


async def test_a_token_that_does_not_fit_is_refused(who):
    tokens = [
        token(iss="other"),
        token(aud="other"),
        token(nbf=time.time() + 600),
        token(exp=float("inf")),
        token("ES256", key=ec.generate_private_key(ec.SECP256R1())),
        token("ES256", kid="RS256"),
        token("RS256", kid="ES256"),
        token("HS256", kid="RS256", key="x" * 32),
    ]
    assert [await who(token) for token in tokens] == [401] * len(tokens)


async def test_a_new_key_is_learnt_and_a_withdrawn_one_forgotten(who, site, wait):
    site.script(published("RS256"), published(*KEYS), published("ES256"))
    assert await who(token("ES256")) == 401
    wait(6)
    assert (await who(token("ES256")), await who(token())) == ("ann", "ann")
    wait(301)
    assert await who(token()) == 401


async def test_compressed_keys_are_not_inflated_far_beyond_their_limit(who, site, wait):
    texts = bytes(32 << 20), published("RS256").chunks[0].encode()
    site.script(*(Reply([gzip.compress(t)], headers={"content-encoding": "gzip"}) for t in texts))
    tracemalloc.start()
    try:
        assert await who(token()) == 503
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    wait(6)
    assert await who(token()) == "ann"


async def test_when_the_site_is_down_the_last_keys_stand(who, site, wait):
    site.script(Reply(["<html>"]), published("RS256"), Reply(status=500))
    assert await who(token()) == 503
    for seconds in (6, 301):
        wait(seconds)
        assert await who(token()) == "ann"
    assert len(site.requests) == 3
