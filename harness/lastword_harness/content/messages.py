"""What a conversation is made of. It is all plain JSON data, with the wire's camelCase keys."""

from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import msgspec

from lastword_harness.errors import HarnessError


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


class ImagePart(TypedDict):
    type: Literal["image"]
    url: str  # http, https, or data:image/…;base64,…
    name: NotRequired[str]


class FilePart(TypedDict):
    type: Literal["file"]
    mediaType: str  # application/pdf. Any other is text in UTF-8
    url: str  # data:…;base64,…, or for a PDF also http or https
    name: NotRequired[str]
    size: NotRequired[int]  # bytes, unless it is a link


# A host may keep the data apart, under a URL of its own, and put it back for the model.
Attachment: TypeAlias = ImagePart | FilePart


class ToolUsePart(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]
    via: NotRequired[str]  # the id of a call of another agent, which made this one
    readOnly: NotRequired[bool]  # its tool has no effects
    proposed: NotRequired[dict[str, Any]]  # the model's input, where an approver corrected it


# What became of a call. `waiting` stands in for the result while the conversation goes on.
Status: TypeAlias = Literal["not_run", "denied", "done", "failed", "unknown", "waiting"]


class _TextResult(TypedDict):
    type: Literal["tool_result"]
    toolUseId: str
    name: str
    content: str
    isError: NotRequired[bool]
    status: NotRequired[Status]  # read it with `status_of`
    reason: NotRequired[str]  # for a denial
    decidedBy: NotRequired[str]  # who approved or denied the call


class ToolResultPart(_TextResult):
    files: NotRequired[list[Attachment]]


Part: TypeAlias = TextPart | ImagePart | FilePart | ToolUsePart | ToolResultPart


class Citation(TypedDict, total=False):
    """What a reply cites: a page that the provider found, or a document that it was given."""

    url: str
    title: str  # of the page, or the document's name
    quote: str  # the source's words
    # The characters of the reply's text that it supports.
    start: int
    end: int


class Memory(TypedDict, total=False):
    """What is known about sending a session to its model."""

    summary: str
    summarised: int  # how many of the first messages it stands for
    limits: dict[str, int]  # by model: the tokens that it took, after it had refused more
    withheld: list[int]  # the positions of messages whose files were refused


class LeftOut(TypedDict, total=False):
    """What of a session its model was not sent."""

    messages: int  # how many
    summarised: int  # how many of those a summary stood for
    shortened: int  # tools' results that were cut to fit
    files: list[str]  # their labels


class Native(TypedDict):
    """A reply as its provider needs it back: with signatures, reasoning items, server tools."""

    dialect: str
    source: str  # the upstream and model that gave it. Any other may refuse it.
    prefix: str  # a digest of all that came before it, where the provider binds it to that
    items: list[Any]


class SurfaceLine(TypedDict):
    surfaceId: str
    line: str


class SessionMessage(TypedDict):
    role: Literal["user", "assistant", "tool"]
    content: str | list[Part]
    id: NotRequired[str]
    version: NotRequired[int]  # from 2, of a user's message whose id an earlier exchange has
    earlier: NotRequired[bool]  # it repeats calls that a branch has
    stopped: NotRequired[bool]  # its turn was stopped here
    thinking: NotRequired[str]  # for people to read; `native` is what goes back to the model
    native: NotRequired[Native]
    outcome: NotRequired[str]  # only where the reply was not a whole answer
    sources: NotRequired[list[Citation]]
    surfaces: NotRequired[list[SurfaceLine]]  # what its calls showed


def text_part(text: str) -> TextPart:
    return TextPart(type="text", text=text)


def parts_of(message: SessionMessage) -> list[Part]:
    content = message["content"]
    if isinstance(content, str):
        return [text_part(content)] if content else []
    return content


def text_of(parts: Iterable[Part]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


def with_texts_joined(parts: list[Part]) -> list[Part]:
    joined: list[Part] = []
    for is_text, group in groupby(parts, lambda part: part["type"] == "text"):
        run = list(group)
        joined += [text_part(text_of(run))] if is_text else run
    return joined


def calls_of(parts: Iterable[Part]) -> list[ToolUsePart]:
    return [part for part in parts if part["type"] == "tool_use"]


def results_of(parts: Iterable[Part]) -> list[ToolResultPart]:
    return [part for part in parts if part["type"] == "tool_result"]


def attachments_of(parts: Iterable[Part]) -> list[Attachment]:
    """Those in tools' results too."""
    found: list[Attachment] = []
    for part in parts:
        if part["type"] == "image" or part["type"] == "file":
            found.append(part)
        elif part["type"] == "tool_result":
            found += part.get("files", ())
    return found


def files_in(messages: Iterable[SessionMessage]) -> list[Attachment]:
    return attachments_of(part for message in messages for part in parts_of(message))


_PARTS = {
    "text": TextPart,
    "image": ImagePart,
    "file": FilePart,
    "tool_use": ToolUsePart,
    "tool_result": _TextResult,
}


def check_parts(parts: Iterable[Any], where: str, types: Collection[str] = _PARTS) -> None:
    for index, part in enumerate(parts):
        kind = str(part.get("type")) if isinstance(part, dict) else ""
        if kind not in types:
            raise HarnessError(f"{where}[{index}] needs a type: {', '.join(types)}")
        if kind == "tool_result" and "files" in part:  # msgspec can't tell their types apart
            files = part["files"] if isinstance(part["files"], list) else [None]
            check_parts(files, f"{where}[{index}].files", ("image", "file"))
        try:
            msgspec.convert(part, _PARTS[kind])
        except msgspec.ValidationError as error:
            raise HarnessError(f"{where}[{index}]: {error}") from None


def is_web_url(url: str) -> bool:
    return url.lower().startswith(("https://", "http://"))


def well_formed(text: str) -> str:
    """Half of a surrogate pair becomes U+FFFD. In a session it would spoil every later request."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
