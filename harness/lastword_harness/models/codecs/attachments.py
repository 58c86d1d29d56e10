"""Files in a request: which of them a model takes, and what stands in for the others."""

import json
from collections.abc import Callable, Collection
from dataclasses import replace

from lastword_auditor.wire import Outcome
from lastword_harness.content.files import PDF, inline_text, label_of, without_files
from lastword_harness.content.messages import (
    Attachment,
    FilePart,
    Part,
    files_in,
    parts_of,
    text_part,
)
from lastword_harness.errors import HarnessError
from lastword_harness.models.base import Failure, ModelRequest, Reply
from lastword_harness.models.profile import ALL_FILES, FileKind


class FileRefused(HarnessError):
    """The user has just sent a file that this model can't take."""

    @property
    def reply(self) -> Reply:
        return Reply(outcome=Outcome.ERROR, failure=Failure(str(self), refused="request"))


def with_files_taken(
    request: ModelRequest, kinds: Collection[FileKind]
) -> tuple[ModelRequest, list[str]]:
    """And the labels of all other files.

    Such a file fails its own turn. After that, or from a tool, it is a note.
    """

    def is_lost(file: Attachment) -> bool:
        return not _is_taken(file, kinds)

    if not (lost := [label_of(file) for file in files_in(request.messages) if is_lost(file)]):
        return request, []
    for part in parts_of(request.messages[-1]):
        if (part["type"] == "image" or part["type"] == "file") and is_lost(part):
            raise FileRefused(_refusal(part, kinds))
    return replace(request, messages=[without_files(m, is_lost) for m in request.messages]), lost


def take_out_files(parts: list[Part], stays: Callable[[Attachment], bool]) -> list[Part]:
    """Replaces the results that hold files which can't stay there, and gives those files."""
    moved: list[Part] = []
    for at, part in enumerate(parts):
        if part["type"] == "tool_result":
            files = part.get("files", [])
            if leaving := [file for file in files if not stays(file)]:
                parts[at] = {**part, "files": list(filter(stays, files))}
                names = ", ".join(map(label_of, leaving))
                moved += [text_part(f"[From the tool {part['name']}: {names}]"), *leaving]
    return moved


def file_as_text(part: FilePart) -> str:
    """A text file, for a dialect that has no part for one."""
    name = f" name={json.dumps(part['name'], ensure_ascii=False)}" if "name" in part else ""
    return f"<file{name}>\n{inline_text(part)}\n</file>"


def pdf_name(part: FilePart) -> str:
    """OpenAI demands one."""
    name = part.get("name", "document")
    return name if name.lower().endswith(".pdf") else f"{name}.pdf"


def _is_taken(part: Attachment, kinds: Collection[FileKind]) -> bool:
    if part["type"] == "image":
        return "image" in kinds
    is_inline = part["url"].startswith("data:")
    if part["mediaType"] != PDF:
        return is_inline
    return ("pdf" if is_inline else "pdf_link") in kinds


def _refusal(part: Attachment, kinds: Collection[FileKind]) -> str:
    words = {"image": "images", "pdf": "PDF files", "pdf_link": "links to PDFs"}
    taken = ", ".join(["text", *(words[kind] for kind in ALL_FILES if kind in kinds)])
    link = "" if part["url"].startswith("data:") else "link to the "
    return f"this model can't take the {link}{label_of(part)}: it takes only {taken}"
