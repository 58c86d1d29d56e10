"""How long to wait before a retry: what the provider asks for, and a backoff on top."""

import math
import random
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz

from lastword_auditor.dialects.provider_errors import ProviderError

MAX_BACKOFF_SECONDS = 8.0
MAX_RETRY_WAIT_SECONDS = 60  # by default, a provider that asks for more gets no retry


def retry_wait(
    retry: int, asked: float, first: float, most_asked: float = MAX_RETRY_WAIT_SECONDS
) -> float | None:
    """Seconds before the `retry`th retry, or None if the provider has asked for too many.

    The backoff doubles from `first`. Its jitter keeps clients that failed together apart.
    """
    if asked > most_asked:
        return None
    longest = min(first * 2.0 ** min(retry - 1, 64), max(first, MAX_BACKOFF_SECONDS))
    return asked + longest * random.uniform(0.5, 1)


def asked_wait(headers: Iterable[tuple[bytes, bytes]], error: ProviderError, now: float) -> float:
    """In seconds. `now` is the Unix time."""
    header = {name.lower(): value for name, value in headers}.get
    if (milliseconds := _number(header(b"retry-after-ms", b""))) is not None:
        return milliseconds / 1000
    text = header(b"retry-after", b"")
    if (seconds := _number(text)) is not None:
        return seconds
    try:
        if text and (date := parsedate_tz(text.decode())):
            return max(0, mktime_tz(date) - now)
    except (ValueError, OverflowError):
        pass
    return error.retry_after or 0


def _number(text: bytes) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None
