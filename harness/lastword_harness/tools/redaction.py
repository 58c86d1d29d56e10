"""Keeping secrets out of text that the model, a page or a log will see."""

import json
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus, unquote_plus, urlsplit

MARK = "[redacted]"
SHORTEST_SECRET = 8  # of a request's values; hiding each `1` or `en` would garble the text


def redact(text: str, secrets: Iterable[str]) -> str:
    """Also finds a secret that is escaped for JSON, for a URL or by `repr`."""
    forms = {form for secret in secrets for form in _forms(secret) if form}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, MARK)
    return text


def secrets_of(url: str, headers: Mapping[str, str]) -> list[str]:
    """What a server's error page might repeat of a request."""
    parts = urlsplit(url)
    values = [pair.partition("=")[2] for pair in parts.query.split("&")]
    words = [word for value in headers.values() for word in (value, *value.split())]
    found = [parts.query, parts.password or "", *values, *map(unquote_plus, values), *words]
    return [secret for secret in found if len(secret) >= SHORTEST_SECRET]


def _forms(secret: str) -> set[str]:
    secret = secret.strip()  # one read from a file often ends in a newline
    escaped = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    raw = secret.encode(errors="replace")
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), *(e[1:-1] for e in escaped)}
