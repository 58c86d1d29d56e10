"""Why a request could not be signed, and why a client's own signature was refused."""

import functools
import logging

from lastword.net.headers import Headers, find

_HINT = (
    "a signature for Lastword's address is not valid at upstream {}: "
    "set its aws_region, and Lastword signs with its own credentials"
)
logger = logging.getLogger(__name__)


class SigningError(Exception):
    """Its words are for the client, so they quote nothing that a source of credentials said."""


def hint_at_signing(upstream: str, refusal: Headers) -> Headers:
    """For a 403 to a client's signature. Only that shows that it was not made for the upstream."""
    if find(refusal, b"x-amzn-errortype").startswith(b"AccessDenied"):
        return []
    _warn_once(upstream)
    return [(b"x-lastword-hint", _HINT.format(upstream).encode())]


@functools.cache
def _warn_once(upstream: str) -> None:
    logger.warning("a client's AWS signature was refused. Note that %s", _HINT.format(upstream))
