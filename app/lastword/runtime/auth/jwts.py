"""Checks the JWTs that a site gives its users. PyJWT takes 9 MB, so only such a site loads this."""

import asyncio
import logging
import math
from time import monotonic
from typing import Any

import httpx
import jwt

from lastword.net.compression import Inflater
from lastword.net.errors import HttpError
from lastword.settings import Settings

SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
KEY_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)] + [
    "EdDSA"
]
CLOCK_SKEW_SECONDS = 10
KEYS_FRESH_SECONDS = 300
REFETCH_SECONDS = 5  # at the soonest, so that made-up key ids can't make us flood the site
MAX_KEYS_BYTES = 1 << 20
_MALFORMED = (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError)
logger = logging.getLogger(__name__)


class Verifier:
    def __init__(self, settings: Settings, earlier: "Verifier | None") -> None:
        self._settings = settings
        self._keys: _KeySet | None = _KeySet(settings.jwks_url) if settings.jwks_url else None
        if earlier and earlier._settings.jwks_url == settings.jwks_url:
            self._keys = earlier._keys  # the site may be down just now

    async def is_a_users(self, token: bytes) -> bool:
        """Expired or not. Its claims come first, so that a provider's JWT never waits for keys."""
        settings = self._settings
        claims_alone: Any = {"verify_signature": False, "verify_aud": True, "verify_iss": True}
        try:
            audience, issuer = settings.jwt_audience, settings.jwt_issuer
            claims = jwt.decode(token, audience=audience, issuer=issuer, options=claims_alone)
            return "sub" in claims and bool(await self.verify(token, at_any_time=True))
        except _MALFORMED:
            return False
        except HttpError as error:
            if error.status == 503:  # with no keys to tell by, it may neither leave nor be dropped
                raise
            return False

    async def verify(self, token: bytes, at_any_time: bool = False) -> dict[str, Any]:
        """Its claims."""
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
            key: Any
            if settings.jwt_secret and header.get("alg") in SECRET_ALGORITHMS:
                key, algorithms = settings.jwt_secret.get_secret_value(), SECRET_ALGORITHMS
            elif self._keys and header.get("alg") in KEY_ALGORITHMS:
                key, algorithms = (await self._keys.find(header.get("kid"))).key, KEY_ALGORITHMS
            else:
                raise jwt.InvalidAlgorithmError("its algorithm is not accepted")
            claims = jwt.decode(
                token,
                key,
                algorithms,
                audience=settings.jwt_audience,
                issuer=settings.jwt_issuer,
                leeway=math.inf if at_any_time else CLOCK_SKEW_SECONDS,
                options={"require": ["sub", "exp"]},
            )
            if not claims["sub"]:
                raise jwt.InvalidTokenError("its sub is empty")
        except _MALFORMED as error:
            hint = ": see jwt_audience" if isinstance(error, jwt.InvalidAudienceError) else ""
            why = str(error) if isinstance(error, jwt.PyJWTError) else "it or its key is malformed"
            raise HttpError(401, "invalid_token", f"the JWT is refused: {why}{hint}") from None
        return claims


class _KeySet:
    """The site's public keys. If they can't be fetched again, the last ones stand."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -float("inf")
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None) -> jwt.PyJWK:
        key = self._named(key_id)
        if key is None or not self._fetching.locked():
            async with self._fetching:
                max_age = KEYS_FRESH_SECONDS if key else REFETCH_SECONDS
                if monotonic() - self._fetched_at > max_age:
                    await self._fetch()
        if not self._keys:
            raise HttpError(
                503, "keys_unavailable", "the keys at jwks_url can't be fetched: try again"
            )
        if (key := self._named(key_id)) is None:
            raise jwt.InvalidTokenError("no key at jwks_url has its kid")
        return key

    def _named(self, key_id: str | None) -> jwt.PyJWK | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    async def _fetch(self) -> None:
        body = b""
        try:
            # The client is made in a thread, because loading certificates is slow.
            async with (
                asyncio.timeout(10),
                await asyncio.to_thread(httpx.AsyncClient) as client,
                client.stream("GET", self._url) as reply,
            ):
                # httpx would inflate each read whole.
                inflater = Inflater(reply.headers.get("content-encoding", "").encode())
                async for packed in reply.raise_for_status().aiter_raw():
                    for piece in inflater.inflate(packed):
                        if len(body := body + piece) > MAX_KEYS_BYTES:
                            raise ValueError
                        await asyncio.sleep(0)
            self._keys = jwt.PyJWKSet.from_json(body.decode()).keys
        except Exception as error:
            logger.warning("the keys at jwks_url can't be fetched: %s", type(error).__name__)
        self._fetched_at = monotonic()
