"""How large a request a model takes."""

import asyncio
import logging
from functools import lru_cache
from itertools import accumulate

from lastword_harness.content.sizes import BYTES_PER_TOKEN, estimate
from lastword_harness.models.base import DEFAULT_CONTEXT_TOKENS, ModelRequest
from lastword_harness.models.catalogue import listed_model, provider_at, provider_called
from lastword_harness.models.profile import Profile

FITS_ANY_MODEL = 6000  # tokens. For a request this small, the list is not worth loading
TOOL_TOKENS = 200  # a usual description and schema
logger = logging.getLogger(__name__)


async def context_tokens(
    request: ModelRequest, profile: Profile, model: str, base_url: str, provider: str
) -> int:
    """`provider` is a name in the list, for a `base_url` that is not in it."""
    window, answer = profile["context_window"], request.options.max_tokens or 0
    if window is None and not _is_small(request, answer):
        url = f"https://{profile['like_host']}" if "like_host" in profile else base_url
        window = await asyncio.to_thread(_listed, url, provider, profile.get("like_model", model))
    if window is None:
        return DEFAULT_CONTEXT_TOKENS
    return max(window - max(answer, window // 4), window // 4)


def _is_small(request: ModelRequest, answer: int) -> bool:
    fixed = answer + len(request.system_text) // BYTES_PER_TOKEN + TOOL_TOKENS * len(request.tools)
    sizes = accumulate(map(estimate, request.messages), initial=fixed)
    return all(size <= FITS_ANY_MODEL for size in sizes)


@lru_cache(1000)
def _listed(url: str, provider: str, model: str) -> int | None:
    """Never by the model's name alone: on one's own GPU, it has whatever window it was given."""
    try:
        host = provider_at(url) or provider_called(provider)
        found = listed_model(host, model) if host else None
        return found.context_window if found else None
    except Exception as error:  # a newer list must not cost us the turn
        logger.error("the price list failed: %s", type(error).__name__)
        return None
