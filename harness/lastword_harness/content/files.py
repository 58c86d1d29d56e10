"""Files for a model to read: PDFs, images and text."""

import base64
import codecs
import json
import mimetypes
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast
from urllib.parse import unquote_to_bytes

from lastword_harness.content.messages import (
    Attachment,
    FilePart,
    ImagePart,
    Part,
    SessionMessage,
    check_parts,
    parts_of,
    text_part,
    well_formed,
)
from lastword_harness.errors import HarnessError

PDF = "application/pdf"
MAX_NAME_LENGTH = 200
_STEP = 3 << 16  # of long work, between which a thread lets go of the GIL. Base64 needs 3 and 4
_SIGNATURES = {
    rb"%PDF-": PDF,
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
}
_TEXT_TYPE = re.compile(r"text/[\w.+-]{1,60}|application/(json|xml|yaml)", re.ASCII)
_IMAGE_URL = re.compile(r"https?://|data:image/[\w.+-]+;base64,")
_DATA_URL = re.compile(r"data:([^;,]{1,100});base64,")


class File:
    """A PDF, an image or text: its bytes, its path, or a URL. A tool can return one.

    The bytes show the type where they can, and otherwise `media_type` or the name does.
    """

    __slots__ = ("part",)

    def __init__(
        self,
        source: bytes | str | os.PathLike[str],
        *,
        name: str | None = None,
        media_type: str | None = None,
    ) -> None:
        if isinstance(source, os.PathLike):
            name, source = name or Path(source).name, Path(source).read_bytes()
        name = _tidy(name)
        if isinstance(source, str) and source.startswith("data:"):
            source, media_type = _from_data_url(source, media_type)
        declared = (media_type or "").partition(";")[0].strip().lower()
        if isinstance(source, str):
            self.part = _linked(source, name, declared)
        elif isinstance(source, bytes | bytearray):
            self.part = _inline(source, name, declared or _type_by_name(name))
        else:
            raise HarnessError(f"a file is bytes, a path or a URL, not {type(source).__name__}")

    def __repr__(self) -> str:
        return f"File({label_of(self.part)})"


GivenFile: TypeAlias = File | bytes | str | os.PathLike[str] | Mapping[str, Any]


def attachment(given: GivenFile) -> Attachment:
    """A mapping is a part of an earlier message, and stays as it is."""
    if not isinstance(given, Mapping):
        return (given if isinstance(given, File) else File(given)).part
    check_parts([given], "files", ("image", "file"))
    return cast(Attachment, given)


def image(source: str | bytes) -> ImagePart:
    """An image for a user's message: a URL, or the bytes of a PNG, JPEG, GIF or WebP file."""
    if isinstance(source, bytes):
        kind = type_by_signature(source)
        if not kind.startswith("image/"):
            raise HarnessError("an image's bytes must be PNG, JPEG, GIF or WebP")
        source = data_url(source, kind)
    if not isinstance(source, str):
        raise HarnessError(f"an image must be a URL or bytes, not {type(source).__name__}")
    if not _IMAGE_URL.match(source):
        raise HarnessError(
            "an image's URL must begin with https://, http:// or data:image/…;base64"
        )
    return ImagePart(type="image", url=well_formed(source))


def named(part: Attachment, name: str | None) -> Attachment:
    return cast(Attachment, {**part, "name": tidy}) if (tidy := _tidy(name)) else part


def inline_data(part: Attachment) -> tuple[str, str] | None:
    """Its media type and base64 data, unless it is a link."""
    found = _DATA_URL.match(part["url"])
    return (found[1], part["url"][found.end() :]) if found else None


def media_type_of(part: Attachment) -> str | None:
    """None for a link to an image."""
    if part["type"] == "file":
        return part["mediaType"]
    return found[1] if (found := _DATA_URL.match(part["url"])) else None


def inline_text(part: FilePart) -> str | None:
    """What a text file says. None for a PDF."""
    inline = part["mediaType"] != PDF and inline_data(part)
    return "".join(_decoded(_from_base64(inline[1]), "utf-8", "replace")) if inline else None


def label_of(part: Attachment) -> str:
    """For where the file itself can't stand."""
    kind = "image" if part["type"] == "image" else "PDF" if part["mediaType"] == PDF else "text"
    return f"{kind} {part['name']}" if "name" in part else kind


def without_files(message: SessionMessage, is_lost: Callable[[Attachment], bool]) -> SessionMessage:
    """With a note in the place of each file that is lost."""
    parts: list[Part] = []
    for part in parts_of(message):
        if (part["type"] == "image" or part["type"] == "file") and is_lost(part):
            part = text_part(_left_out([part]))
        elif part["type"] == "tool_result" and (lost := [*filter(is_lost, part.get("files", ()))]):
            kept = [file for file in part["files"] if not is_lost(file)]
            part = {**part, "content": f"{part['content']}\n{_left_out(lost)}", "files": kept}
        parts.append(part)
    return {**message, "content": parts}


def _left_out(files: Iterable[Attachment]) -> str:
    return f"[Left out, because the model could not take it: {', '.join(map(label_of, files))}]"


def data_url(data: bytes | bytearray, media_type: str) -> str:
    steps = (base64.b64encode(data[at : at + _STEP]).decode() for at in range(0, len(data), _STEP))
    return "".join([f"data:{media_type};base64,", *steps])


def type_by_signature(data: bytes | bytearray) -> str:
    return next((kind for mark, kind in _SIGNATURES.items() if re.match(b"(?s)" + mark, data)), "")


def type_by_url(url: str) -> str:
    return _type_by_name(url.partition("#")[0].partition("?")[0])


def _tidy(name: str | None) -> str:
    return " ".join(well_formed((name or "")[:MAX_NAME_LENGTH]).split())


def _type_by_name(name: str) -> str:
    """Only some systems' tables know WebP."""
    ending = re.search(r"\.\w+$", name[-MAX_NAME_LENGTH:].lower())
    plain = f"file{ending[0] if ending else ''}"  # or it would be parsed as a URL
    return "image/webp" if plain == "file.webp" else mimetypes.guess_type(plain)[0] or ""


def _from_data_url(url: str, media_type: str | None) -> tuple[bytes, str]:
    head, _, payload = url.removeprefix("data:").partition(",")
    if not head.endswith(";base64"):
        return b"".join(_unescaped(well_formed(payload))), media_type or head
    try:
        return _from_base64(payload), media_type or head
    except ValueError:
        raise HarnessError("a file's data: URL is not valid base64") from None


def _from_base64(text: str) -> bytes:
    steps = (text[at : at + _STEP] for at in range(0, len(text), _STEP))
    try:
        return b"".join([base64.b64decode(step, validate=True) for step in steps])
    except ValueError:  # it may only have line breaks
        return base64.b64decode(text)


def _decoded(data: bytes | bytearray, encoding: str, errors: str) -> Iterator[str]:
    steps = (bytes(data[at : at + _STEP]) for at in range(0, len(data), _STEP))
    return codecs.iterdecode(steps, encoding, errors)


def _unescaped(text: str) -> Iterator[bytes]:
    """In steps, since each escape briefly takes a hundred times its size."""
    start = 0
    while start < len(text):
        end = start + _STEP // 8
        if (cut_escape := text.find("%", end - 2, end)) >= 0:
            end = cut_escape
        yield unquote_to_bytes(text[start:end])
        start = end


def _linked(url: str, name: str, declared: str) -> Attachment:
    """The provider fetches it. We never do."""
    if not url.startswith(("https://", "http://")):
        raise HarnessError("a file's URL must begin with https://, http:// or data:; or use a Path")
    kind = declared or _type_by_name(name) or type_by_url(url)
    if kind != PDF and not kind.startswith("image/"):
        raise HarnessError("a link must be to a PDF or an image, by its ending or its media type")
    return _part(well_formed(url), kind, name)


def _inline(data: bytes | bytearray, name: str, declared: str) -> Attachment:
    if not data:
        raise HarnessError(f"{name or 'the file'} is empty")
    kind = type_by_signature(data) or declared
    if kind not in _SIGNATURES.values():
        data = _as_utf8(data, name, declared)
        kind = declared if _TEXT_TYPE.fullmatch(declared) else "text/plain"
    part = _part(data_url(data, kind), kind, name)
    return {**part, "size": len(data)} if part["type"] == "file" else part


def _as_utf8(data: bytes | bytearray, name: str, declared: str) -> bytes:
    """Browsers call a CSV file a spreadsheet, and TypeScript a video, so only the bytes tell."""
    try:
        steps = [text.encode() for text in _decoded(data, json.detect_encoding(data), "strict")]
        if not any(b"\0" in step for step in steps):
            return b"".join(steps)
    except UnicodeDecodeError:
        pass
    what = f"{name or 'the file'} ({declared[:100] or 'of no known type'})"
    raise HarnessError(f"{what} is not a PDF, a PNG, JPEG, GIF or WebP image, or text in UTF-8")


def _part(url: str, kind: str, name: str) -> Attachment:
    part: Attachment = ImagePart(type="image", url=url)
    if not kind.startswith("image/"):
        part = FilePart(type="file", mediaType=kind, url=url)
    return named(part, name)
