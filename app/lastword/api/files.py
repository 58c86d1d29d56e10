"""A stored file as a reply. Users and tools wrote it, so no browser may take it for a page."""

import re
from urllib.parse import quote

from fastapi import Response

from lastword.api.replies import PiecewiseReply
from lastword.chat.store.files import SessionFiles
from lastword.chat.store.references import Reference
from lastword_harness.content.files import MAX_NAME_LENGTH, PDF

_TEXT, _BYTES = "text/plain", "application/octet-stream"
# The types that are served, and how a name may end. Any other name is given the first ending.
_ENDINGS = {
    "image/png": (".png",),
    "image/jpeg": (".jpg", ".jpeg"),
    "image/gif": (".gif",),
    "image/webp": (".webp",),
    PDF: (".pdf",),
    _TEXT: (".txt", ".md", ".csv", ".tsv", ".json", ".yaml", ".yml", ".log"),
    _BYTES: (".bin",),
}
SERVED_TYPES = list(_ENDINGS)
_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-site",
    "cache-control": "no-store",
}


def file_reply(files: SessionFiles, file: Reference, name: str) -> Response:
    kind = file.media_type
    if kind not in _ENDINGS:  # such as SVG or HTML
        kind = _BYTES if kind.startswith("image/") else _TEXT
    how = "inline" if kind.startswith("image/") else "attachment"
    name = _safe_name(name, _ENDINGS[kind])
    plain = re.sub(r"[^\w .()-]", "_", name, flags=re.ASCII)
    headers = _HEADERS | {
        "content-disposition": f"{how}; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "content-length": str(file.size),
    }
    return PiecewiseReply(files.pieces(file), headers=headers, media_type=kind)


def _safe_name(name: str, endings: tuple[str, ...]) -> str:
    name = "".join(
        letter if letter.isprintable() and letter not in '/\\:*?"<>|' else "_"
        for letter in name[:MAX_NAME_LENGTH]
    )
    name = name.strip(". ") or "file"
    return name if name.lower().endswith(endings) else name + endings[0]
