"""What a conversation is made of. It is all plain JSON data, with the wire's camelCase keys."""

import base64
import re
from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import msgspec

from lastword_harness.errors import HarnessError


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


class ImagePart(TypedDict):
    type: Literal["image"]
    url: str  # http, https, or data:image/…;base64,…


class ToolUsePart(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResultPart(TypedDict):
    type: Literal["tool_result"]
    toolUseId: str
    name: str
    content: str
    isError: NotRequired[bool]


Part: TypeAlias = TextPart | ImagePart | ToolUsePart | ToolResultPart


class Native(TypedDict):
    """A reply as its provider needs it back: with signatures, reasoning items, server tools."""

    dialect: str
    source: str  # the upstream and model that gave it. Any other may refuse it.
    prefix: str  # a digest of all that came before it, where the provider binds it to that
    items: list[Any]


class Message(TypedDict):
    role: Literal["user", "assistant", "tool"]
    content: str | list[Part]
    id: NotRequired[str]
    thinking: NotRequired[str]  # for people to read; `native` is what goes back to the model
    native: NotRequired[Native]
    outcome: NotRequired[str]  # only where the reply was not a whole answer


def parts_of(message: Message) -> list[Part]:
    content = message["content"]
    if isinstance(content, str):
        return [TextPart(type="text", text=content)] if content else []
    return content


def text_of(parts: Iterable[Part]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


def calls_of(parts: Iterable[Part]) -> list[ToolUsePart]:
    return [part for part in parts if part["type"] == "tool_use"]


def results_of(parts: Iterable[Part]) -> list[ToolResultPart]:
    return [part for part in parts if part["type"] == "tool_result"]


_PARTS = {
    "text": TextPart,
    "image": ImagePart,
    "tool_use": ToolUsePart,
    "tool_result": ToolResultPart,
}


def check_parts(parts: Iterable[Any], where: str) -> None:
    for index, part in enumerate(parts):
        kind = _PARTS.get(str(part.get("type"))) if isinstance(part, dict) else None
        if kind is None:
            raise HarnessError(f"{where}[{index}] needs a type: {', '.join(_PARTS)}")
        try:
            msgspec.convert(part, kind)
        except msgspec.ValidationError as error:
            raise HarnessError(f"{where}[{index}]: {error}") from None


def well_formed(text: str) -> str:
    """Half of a surrogate pair becomes U+FFFD. In a session it would spoil every later request."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def image(source: str | bytes) -> ImagePart:
    """An image for a user's message: a URL, or the bytes of a PNG, JPEG, GIF or WebP file."""
    if isinstance(source, bytes):
        kind = next((kind for mark, kind in _SIGNATURES.items() if source.startswith(mark)), None)
        if kind is None:
            raise HarnessError("an image's bytes must be PNG, JPEG, GIF or WebP")
        source = f"data:image/{kind};base64,{base64.b64encode(source).decode()}"
    if not isinstance(source, str):
        raise HarnessError(f"an image must be a URL or bytes, not {type(source).__name__}")
    if not (source.startswith(("https://", "http://")) or _DATA_URL.match(source)):
        raise HarnessError(
            "an image's URL must begin with https://, http:// or data:image/…;base64"
        )
    return ImagePart(type="image", url=well_formed(source))


def inline_image(part: ImagePart) -> tuple[str, str] | None:
    """Its media type and base64 data, unless it is a link."""
    found = _DATA_URL.match(part["url"])
    return (found[1], part["url"][found.end() :]) if found else None
