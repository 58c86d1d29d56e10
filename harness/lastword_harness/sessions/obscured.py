"""What a user types into a surface's `obscured` field reaches a tool, and nothing else.

A handle takes its place before the message is framed. A call that has the handle in its input runs
with the value. That is kept only for its turn, and sealed while the turn waits.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from lastword_harness.content.messages import parts_of, text_of
from lastword_harness.errors import NotRunError
from lastword_harness.sessions.branches import every_message
from lastword_harness.sessions.client_messages import frame_client_message, should_run_turn
from lastword_harness.sessions.session import Session
from lastword_harness.support.large_json import values_in

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

Secrets: TypeAlias = Mapping[str, Any]  # by handle

MAX_LINE_VALUES = 200_000  # a page draws no larger one
_HANDLE = re.compile(r"\[secret:[\w.-]{1,80}\]")
_HOW = " Each [secret:…] stands for a hidden value. Give it to a tool as it is, as a whole string."
_GONE = "Not run: {} is no longer kept. Ask the user to enter it again."


def framed(messages: Iterable[Mapping[str, Any]], session: Session) -> tuple[str, Secrets]:
    """Client messages as text, and the values taken out of it. Empty if none runs a turn."""
    secrets: dict[str, Any] = {}
    texts = [_framed(message, session, secrets) for message in messages if should_run_turn(message)]
    return "\n\n".join(texts), secrets


def _framed(message: Mapping[str, Any], session: Session, secrets: dict[str, Any]) -> str:
    text = frame_client_message(message)
    if message["kind"] != "surfaceAction":
        return text
    names = _secret_names(list(_components(session, message["surfaceId"])), message["action"])
    if not names:
        return text
    # No two values of a session share a handle, or a call that waited could get another's.
    said = (text_of(parts_of(m)) for m in every_message(session) if m["role"] == "user")
    earlier = sum(len(_HANDLE.findall(each)) for each in said)

    def concealed(value: Any, name: str = "") -> Any:
        if name in names and value not in ("", None):
            number = earlier + len(secrets) + 1
            word = re.sub(r"[^\w-]", "_", name[:60]) + (f".{number}" if number > 1 else "")
            secrets[f"[secret:{word}]"] = value
            return f"[secret:{word}]"
        if isinstance(value, Mapping):
            return {key: concealed(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [concealed(item, str(at)) for at, item in enumerate(value)]
        return value

    if (context := concealed(message.get("context"))) == message.get("context"):
        return text
    return frame_client_message({**message, "context": context}) + _HOW


def revealed(given: Any, secrets: Secrets, used: list[str]) -> Any:
    """A copy of a call's input, with the values. It adds those to `used`."""
    if isinstance(given, dict):
        return {key: revealed(item, secrets, used) for key, item in given.items()}
    if isinstance(given, list):
        return [revealed(item, secrets, used) for item in given]
    if not (isinstance(given, str) and _HANDLE.fullmatch(given)):
        return given
    if given not in secrets:
        raise NotRunError(_GONE.format(given))
    used.append(str(secrets[given]))
    return secrets[given]


def seal(secrets: Secrets, keys: Sequence[str]) -> str:
    return _cipher(keys).encrypt(json.dumps(secrets).encode()).decode() if secrets else ""


def unseal(sealed: Iterable[str], keys: Sequence[str]) -> Secrets:
    """Without what no key opens."""
    found: dict[str, Any] = {}
    for each in filter(None, sealed):
        from cryptography.fernet import InvalidToken

        with suppress(InvalidToken):
            found |= json.loads(_cipher(keys).decrypt(each))
    return found


def _cipher(keys: Sequence[str]) -> "MultiFernet":
    from cryptography.fernet import Fernet, MultiFernet  # few turns need it

    digests = (hashlib.sha256(f"obscured {key}".encode()).digest() for key in keys)
    return MultiFernet([Fernet(base64.urlsafe_b64encode(digest)) for digest in digests])


def _components(session: Session, surface_id: str) -> Iterator[dict[str, Any]]:
    """All that the surface ever had, on any branch, since a stale tab may show any of them."""
    pending = [session["pending"]["message"]] if "pending" in session else []
    shown = (s for m in (*every_message(session), *pending) for s in m.get("surfaces", ()))
    lines = dict.fromkeys(s["line"] for s in shown if s["surfaceId"] == surface_id)
    for line in lines if any("obscured" in line for line in lines) else ():
        if values_in(line, MAX_LINE_VALUES) <= MAX_LINE_VALUES:
            with suppress(ValueError, RecursionError):
                match json.loads(line):
                    case {"updateComponents": {"components": list(components)}}:
                        yield from (each for each in components if isinstance(each, dict))


def _secret_names(components: Sequence[dict[str, Any]], action: str) -> set[str]:
    """The last key of each obscured field's path, and the entries of the context that read one."""
    keys, entries = set[str](), list[tuple[str, Any]]()
    for component in components:
        match component:
            case {"variant": "obscured", "value": {"path": str(path)}}:
                keys.add(path.rstrip("/").rpartition("/")[2].replace("~1", "/").replace("~0", "~"))
            case {"action": {"event": {"name": name, "context": dict(context)}}} if name == action:
                entries += context.items()
    words = (
        (name, re.split(r'[/"{}$]', json.dumps(how, ensure_ascii=False))) for name, how in entries
    )
    return keys | {name for name, read in words if not keys.isdisjoint(read)} - {""}
