"""Who a chat request is from: the operator, or one of the site's users, known by a JWT."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.runtime.auth.access import Access
from lastword.runtime.auth.credentials import cookie_tokens, credentials, keys
from lastword.settings import Settings

if TYPE_CHECKING:
    from lastword.runtime.auth.jwts import Verifier

MAX_CHECKED_JWTS = 4  # in one request. Any further one is taken for a user's
_SPACE_SEPARATED = ("scope", "scp")  # OAuth writes a list in one string


@dataclass(frozen=True, slots=True)
class User:
    """A hosted tool or prompt layer finds this in `context.data`."""

    id: str | None = None  # the JWT's `sub`; None for an access token, or with open access
    claims: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "operator" if self.id is None else self.id

    def meets(self, rule: Mapping[str, Any] | None) -> bool:
        """The operator meets every rule."""
        return self.id is None or not rule or meets(self.claims, rule)

    @property
    def owner(self) -> str:
        """A digest, because a subject can be any text."""
        if self.id is None:
            return "operator"
        return f"user:{hashlib.sha256(self.id.encode(errors='surrogatepass')).hexdigest()}"


class Users:
    def __init__(self, settings: Settings, gate: Access, earlier: "Users | None" = None) -> None:
        self._gate = gate
        self._verifier: Verifier | None = None
        if settings.jwt_secret or settings.jwks_url:
            from lastword.runtime.auth import jwts

            self._verifier = jwts.Verifier(settings, earlier._verifier if earlier else None)

    async def identify(self, request: ClientRequest) -> User:
        """Raises an `HttpError` that says how to get in."""
        if self._verifier:
            sent, cookies = list(credentials(request)), list(cookie_tokens(request))
            for token in (*sent, *cookies):
                if self._gate.is_token(token):
                    break
                if token.count(b".") == 2:
                    if token not in sent:
                        self._gate.check_origin(request)
                    claims = await self._verifier.verify(token)
                    return User(claims["sub"], claims)
            else:
                where = "as a Bearer token, in x-lastword-token, or in the cookie lastword_token"
                what = "the JWT that your site gave you, or the token that `lastword token` prints"
                raise HttpError(401, "token_required", f"send {what}, {where}")
        self._gate.check(request)
        return User()

    async def jwts_in(self, request: ClientRequest) -> list[bytes]:
        """Users' JWTs that stand where a provider's key would. Some providers' keys are JWTs."""
        if (verifier := self._verifier) is None:
            return []
        found = list({key: None for key in keys(request) if key.count(b".") == 2})
        checked = [each for each in found[:MAX_CHECKED_JWTS] if await verifier.is_a_users(each)]
        return checked + found[MAX_CHECKED_JWTS:]


def meets(claims: Any, rule: Mapping[str, Any]) -> bool:
    """Each claim that the rule names must have, or be a list with, one of the rule's values."""
    return isinstance(claims, Mapping) and all(
        meets(claims.get(name), wanted)
        if isinstance(wanted, Mapping)
        else _has_one_of(_values(name, claims.get(name)), _listed(wanted))
        for name, wanted in rule.items()
    )


def _has_one_of(given: list[Any], wanted: list[Any]) -> bool:
    # To Python, True is 1.
    return any(type(one) is type(other) and one == other for one in given for other in wanted)


def _values(name: str, claim: Any) -> list[Any]:
    return claim.split() if name in _SPACE_SEPARATED and isinstance(claim, str) else _listed(claim)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
