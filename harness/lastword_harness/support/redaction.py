"""Keeping secrets out of text that the model, a page or a log will see."""

import base64
import json
import logging
import re
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

MARK = "[redacted]"
SHORTEST_SECRET = 6  # hiding each `1` or `en` would garble the text
_SECRET_NAME = re.compile(
    r"((?<!sort.)(?<!sort)key|token|secret|pass(word|wd|phrase)?|pwd|sig(nature)?|credentials?"
    r"|auth(orization|entication)?|cookie|session.?(id)?|jwt|appid)[-_]?\d*$",
    re.IGNORECASE,
)
_ORDINARY_NAME = re.compile(
    r"(^|[-_])(accept|content|cache|id|user|tenant|org(anization)?|account|workspace|project|name"
    r"|version|region|format|type|lang(uage)?|locale|fields|sort|order|host|model|path|dir)($|[-_])",
    re.IGNORECASE,
)
# Under any other name, one word that is no media type, path or address.
_OPAQUE = re.compile(
    r"(?![/.~]|(application|text|image|audio|video|multipart)/|\w+://)(?=.*[A-Za-z])"
    r"([\w+/=.:~%|-]{12,}|(?=.*\d)\w{8,})",
    re.ASCII,
)
_KEY_IN_A_PATH = re.compile(r"(?=.*\d).*[A-Za-z0-9]{20}")  # as webhooks have
_LIBRARIES = ("httpx", "httpcore", "urllib3", "mcp", "client")  # the last is also mcp's
_hidden: ContextVar[tuple[str, ...]] = ContextVar("hidden", default=())


def redact(text: str, secrets: Iterable[str]) -> str:
    """Also finds a secret that is escaped for JSON, for a URL or by `repr`."""
    forms = {form for secret in secrets for form in _forms(secret) if form}
    for form in sorted(forms, key=len, reverse=True):
        if form.isdigit() and len(form) < SHORTEST_SECRET:  # as a part of a number, it is chance
            text = re.sub(rf"(?<!\d){form}(?!\d)", MARK, text)
        else:
            text = text.replace(form, MARK)
    return text


def secrets_of(url: str, named: Mapping[str, str], command: Sequence[str] = ()) -> list[str]:
    """The keys in a URL, in headers or variables, and in a command's options."""
    words = [word for each in command for word in each.split("=", 1)]
    options = [pair for pair in pairwise(words) if _SECRET_NAME.search(pair[0])]
    found = [key for pair in (*named.items(), *options) for key in _keys_in_value(*pair)]
    for address in (url, *named.values(), *command):
        found += _keys_in_url(address)
    return [secret for secret in found if len(secret) >= SHORTEST_SECRET]


@contextmanager
def hidden_from_logs(secrets: Collection[str]) -> Iterator[None]:
    """From what HTTP and MCP clients log meanwhile, in this task and those that it starts."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if isinstance(logger, logging.Logger) and name.startswith(_LIBRARIES):
            logger.addFilter(_without_secrets)  # a parent's filter would not see its records
    token = _hidden.set((*_hidden.get(), *secrets))
    try:
        yield
    finally:
        _hidden.reset(token)


def _without_secrets(record: logging.LogRecord) -> bool:
    if secrets := _hidden.get():
        # A log can do without these parts of any URL, whatever they seem to hold.
        said = re.sub(r"(?<=://)[^\s/@]+(?=@)|(?<=\?)[^\s'\"]+", MARK, record.getMessage())
        record.msg, record.args = redact(said, secrets), None
        if record.exc_info:
            trace = "".join(traceback.format_exception(*record.exc_info))
            record.exc_info, record.exc_text = None, redact(trace, secrets)
    return True


def _keys_in_value(name: str, value: str) -> list[str]:
    if name.lower() == "cookie":
        return [pair.partition("=")[2] for pair in value.split(";")]
    if _SECRET_NAME.search(name) or value.startswith(("Bearer ", "Basic ")):
        return [value, value.rpartition(" ")[2]]
    return [value] if _OPAQUE.fullmatch(value) and not _ORDINARY_NAME.search(name) else []


def _keys_in_url(url: str) -> list[str]:
    try:
        parts = urlsplit(url if "://" in url else "")
    except ValueError:
        return []
    found = list(filter(_KEY_IN_A_PATH.match, parts.path.split("/")))
    if key := parts.password or parts.username:
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        found += [key, unquote(key), base64.b64encode(login.encode(errors="replace")).decode()]
    for name, _, value in (pair.partition("=") for pair in parts.query.split("&")):
        name, value = (name, value) if value else ("", name)
        if keys := _keys_in_value(name, unquote_plus(value)):
            found += [value, *keys]
    return found


def _forms(secret: str) -> set[str]:
    secret = secret.strip()  # one read from a file often ends in a newline
    escaped = [json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)]
    escaped.append(escaped[0].replace("/", "\\/"))  # as PHP writes it
    raw = secret.encode(errors="replace")
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), *(e[1:-1] for e in escaped)}
