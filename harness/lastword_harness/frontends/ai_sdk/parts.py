"""Parts that have the same form as a stream's chunks and in a message."""

from collections.abc import Iterable, Iterator
from typing import Any

from lastword_harness.content.files import media_type_of
from lastword_harness.content.messages import Attachment, Citation, ToolUsePart, is_web_url
from lastword_harness.frontends.base import dump
from lastword_harness.frontends.exchanges import structured
from lastword_harness.frontends.integers import exact, exact_json


def file_part(file: Attachment) -> dict[str, Any]:
    return {"type": "file", "mediaType": media_type_of(file) or "image/*", "url": file["url"]}


def tool_files(call_id: str, files: Iterable[Attachment]) -> Iterator[dict[str, Any]]:
    """A stream's file has no `filename` of its own."""
    for file in files:
        about = {"toolCallId": call_id, **filename(file)}
        yield {**file_part(file), "providerMetadata": {"lastword": about}}


def filename(file: Attachment) -> dict[str, str]:
    return {"filename": file["name"]} if "name" in file else {}


def source_part(source: Citation, exchange_key: str, number: int) -> dict[str, Any]:
    """A page will make a link of a `source-url`, so only the web's addresses become one."""
    id, url = f"{exchange_key}:source:{number}", source.get("url", "")
    part: dict[str, Any] = {"sourceId": id, "title": source.get("title", url)}
    if rest := {key: value for key, value in source.items() if key not in ("url", "title")}:
        part["providerMetadata"] = {"lastword": rest}
    if is_web_url(url):
        return {"type": "source-url", "url": url, **part}
    return {"type": "source-document", "mediaType": "application/octet-stream", **part}


def output_part(output: Any) -> dict[str, Any]:
    data = structured(dump(output).decode()) if isinstance(output, dict | list) else exact(output)
    return {"type": "data-output", "data": data}


def surface_part(surface_id: str, line: str) -> dict[str, Any]:
    return {"type": "data-surface", "data": {"surfaceId": surface_id, "line": exact_json(line)}}


def call_marks(call: ToolUsePart, is_earlier: bool) -> dict[str, Any] | None:
    marks = {"earlier": is_earlier, "via": call.get("via")}
    return {"lastword": ours} if (ours := {k: v for k, v in marks.items() if v}) else None


def result_marks(status: str | None) -> dict[str, Any]:
    return {"lastword": {"status": status}}
