"""In what is stored, a reference stands where a file's data URL stood."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeAlias, cast

from lastword_harness import Session, events
from lastword_harness.content.messages import Attachment, Part, SessionMessage, files_in, parts_of
from lastword_harness.sessions.session import Pending

PIECE_BYTES = 3 << 18  # a multiple of 3, so that the pieces' base64 can be joined
_PIECE_CHARACTERS = PIECE_BYTES // 3 * 4
_SCHEME = "lastword-file:"
_DATA_URL = re.compile(r"data:([\w./+-]{1,100});base64,(?=.)", re.ASCII)

Swap: TypeAlias = Callable[[Attachment], Attachment]


class Reference(NamedTuple):
    id: str  # a digest of its type and its bytes
    size: int
    media_type: str

    @classmethod
    def of(cls, part: Attachment) -> Self | None:
        if not part["url"].startswith(_SCHEME):
            return None
        id, size, media_type = part["url"].removeprefix(_SCHEME).split(":")
        return cls(id, int(size), media_type)

    @property
    def url(self) -> str:
        return f"{_SCHEME}{self.id}:{self.size}:{self.media_type}"

    def data_url(self, payload: Iterable[str]) -> str:
        return "".join([f"data:{self.media_type};base64,", *payload])


class NewFiles(dict[Reference, list[bytes]]):
    """Files that are yet to be written, each in pieces."""

    def take(self, part: Attachment) -> Attachment:
        """A link stays as it is. So does base64 that would not be written back the same."""
        if not (found := _DATA_URL.match(url := part["url"])):
            return part
        digest, pieces = hashlib.sha256(found[0].encode()), []
        for start in range(found.end(), len(url), _PIECE_CHARACTERS):
            text = url[start : start + _PIECE_CHARACTERS]
            try:
                piece = base64.b64decode(text)
            except ValueError:
                return part
            is_short = len(piece) < PIECE_BYTES and start + len(text) < len(url)
            if is_short or base64.b64encode(piece).decode() != text:
                return part
            digest.update(piece)
            pieces.append(piece)
        reference = Reference(digest.hexdigest(), sum(map(len, pieces)), found[1])
        self[reference] = pieces
        return at_url(part, reference.url)


def at_url(part: Attachment, url: str) -> Attachment:
    return cast(Attachment, {**part, "url": url})


def with_data_inside(messages: Sequence[SessionMessage]) -> list[int]:
    """The positions of those that have a file which could be stored apart."""
    return [
        position
        for position, message in enumerate(messages)
        if any(NewFiles().take(part) is not part for part in files_in([message]))
    ]


def may_have_files(event: events.Event) -> bool:
    match event:
        case events.Message(parts=found) | events.ToolResult(files=found):
            return bool(found)
    return isinstance(event, events.Delegation)


def swap_in_event(event: events.Event, swap: Swap) -> events.Event:
    match event:
        case events.Message() if event.parts:
            return replace(event, parts=tuple(_swap_in_parts(event.parts, swap)))
        case events.ToolResult() if event.files:
            return replace(event, files=tuple(map(swap, event.files)))
        case events.EarlierCalls():
            return replace(event, results=_swap_in_parts(event.results, swap))
        case events.Delegation():
            return replace(event, session=dict(swap_in_session(cast(Session, event.session), swap)))
    return event


def swap_in_session(session: Session, swap: Swap) -> Session:
    swapped: Session = {**session, "messages": swap_in_messages(session["messages"], swap)}
    if branches := session.get("branches"):
        swapped["branches"] = {
            key: {**branch, "messages": swap_in_messages(branch["messages"], swap)}
            for key, branch in branches.items()
        }
    if pending := session.get("pending"):
        swapped["pending"] = _swap_in_round(pending, swap)
    if deferred := session.get("deferred"):
        swapped["deferred"] = [_swap_in_round(round, swap) for round in deferred]
    return swapped


def swap_in_messages(messages: Sequence[SessionMessage], swap: Swap) -> list[SessionMessage]:
    return [
        {**message, "content": _swap_in_parts(parts_of(message), swap)}
        if files_in([message])
        else message
        for message in messages
    ]


def _swap_in_round(round: Pending, swap: Swap) -> Pending:
    swapped: Pending = {**round, "results": _swap_in_parts(round["results"], swap)}
    if delegated := round.get("delegated"):
        swapped["delegated"] = {id: swap_in_session(each, swap) for id, each in delegated.items()}
    return swapped


def _swap_in_parts(parts: Sequence[Part], swap: Swap) -> list[Any]:
    def swapped(part: Part) -> Part:
        if part["type"] == "image" or part["type"] == "file":
            return swap(part)
        if part["type"] == "tool_result" and "files" in part:
            return {**part, "files": list(map(swap, part["files"]))}
        return part

    return list(map(swapped, parts))
