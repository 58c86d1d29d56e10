"""Replies as people save them, turned back into a status and a body."""

import json
import re
from dataclasses import dataclass

from lastword.net.compression import inflate_whole
from lastword.records.captures.capture import CaptureError
from lastword.settings.text_files import to_utf8
from lastword_auditor.wire import (
    DEFAULT_DIALECT,
    DIALECTS,
    BodyDecoder,
    dig,
    parse,
    streams_in_lines,
)

MAX_CAPTURE_BYTES = 1 << 30

_HEAD = re.compile(rb"\s*HTTP/[\d.]+ (\d{3})\b[^\n]*(?:\n|\Z)((?:[^\n]+(?:\n|\Z))*+)\n?")
_RAW_HEAD = re.compile(rb"(?:HTTP/[\d.]+ \d{3}.*?\r\n\r\n)*", re.DOTALL)
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,8})(?:;[^\r]*)?\r\n")
_BINARY_EVENT = re.compile(rb"\0...\0\0.{7}:", re.DOTALL)  # up to its first header's name
_MAGIC = {b"\x1f\x8b": b"gzip", b"\x28\xb5": b"zstd"}

# What a paste brings along: comments or the command on top, and a Markdown fence round it.
_PREAMBLE = re.compile(rb"(?:\s*+(?:#|//|\$ |```)[^\n]*\n)*+")

# What curl writes to standard error, which `2>&1` mixes in, also in the middle of an event.
_METER_TITLE = re.compile(rb"\s*% Total +% Received[^\n]*\n[^\n]*\n")
_METER_ROW = re.compile(rb"\r(?: *+[\d.]++[kMG]?){8}(?: +[-\d]+:[-\d]{2}:[-\d]{2}){3} [ \d.kMG]{5}")
_VERBOSE_STATUS = re.compile(rb"^< (HTTP/[\d.]+ \d{3})", re.MULTILINE)
_VERBOSE_NOTE = re.compile(
    rb"^[*<>](?: [^\n]*+|\r*)(?:\n|\Z)"
    rb"|[{}] \[\d+ bytes data\]\r*\n"
    # With no quote in it, a note can't be the model's own words inside a JSON string.
    rb'|\* (?:Connection #|Closing connection|TLSv)[^"\n]{0,400}\n',
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class SavedReply:
    status: int | None
    body: bytes

    def body_in(self, dialect: str) -> bytes:
        """People also save one event to a line, which is the framing of few dialects."""
        is_native = streams_in_lines(DIALECTS[dialect])
        return self.body if is_native else _as_sse_if_json_lines(self.body)

    def guess_dialect(self) -> str:
        failed = self.status is not None and self.status >= 300
        decoder = BodyDecoder(MAX_CAPTURE_BYTES)
        for name, data, _ in (*decoder.feed(_as_sse_if_json_lines(self.body)), *decoder.close()):
            event = parse(data)
            for dialect in reversed(DIALECTS.values()):  # chat, the first, takes any `choices`
                if isinstance(event, dict) and dialect.recognises(event):
                    return dialect.name
            is_error = name == b"error" or dig(event, "type") == "error" or dig(event, "error")
            failed = failed or bool(is_error)
        if failed:
            return DEFAULT_DIALECT.name  # an error is `error` in every dialect
        found = "it has no event of a known dialect" if self.body.strip() else "it is empty"
        raise CaptureError(f"{found}: name one with --dialect")


def read_saved_reply(data: bytes) -> SavedReply:
    if len(data) > MAX_CAPTURE_BYTES:
        raise CaptureError("it is larger than 1 GiB")
    heads, body = _undo_transfer(data)
    if _BINARY_EVENT.match(body):  # no editor has touched it, and no byte may change
        statuses = _HEAD.findall(heads.replace(b"\r\n", b"\n"))
        return SavedReply(int(statuses[-1][0]) if statuses else None, body)
    text = to_utf8(heads + body)
    if b"\0" in text[:1024]:
        raise CaptureError("it is not text")
    text = _without_verbose_notes(_without_meter(_without_paste_marks(text)))
    # Editors change line ends and leave spaces at them. `curl -i` through PowerShell doubles CRs.
    lines = text.replace(b"\r\r\n", b"\n").splitlines(keepends=True)
    text = b"".join(line.rstrip() + b"\n" if line[-1] in b"\r\n" else line for line in lines)
    status, at = None, 0
    while head := _HEAD.match(text, at):  # a proxy's or a 100 Continue's head may come first
        status, at = int(head[1]), head.end()
    if status is not None and status < 100:
        raise CaptureError(f"{status} is not an HTTP status")
    return SavedReply(status, text[at:])


def _without_paste_marks(text: bytes) -> bytes:
    preamble = found[0] if (found := _PREAMBLE.match(text)) else b""
    text = text[len(preamble) :]
    return text.rstrip().removesuffix(b"```") if b"```" in preamble else text


def _without_meter(text: bytes) -> bytes:
    if not (title := _METER_TITLE.match(text)):
        return text
    *pieces, rest = _METER_ROW.split(text[title.end() :])
    return b"".join(pieces) + rest.removeprefix(b"\n")  # curl ends only the last row's line


def _without_verbose_notes(text: bytes) -> bytes:
    """Turn the output of `curl -v` into that of `curl -i`."""
    statuses = list(_VERBOSE_STATUS.finditer(text))
    if not statuses:
        return text
    return statuses[-1][1] + b"\n\n" + _VERBOSE_NOTE.sub(b"", text[statuses[0].start() :])


def _undo_transfer(data: bytes) -> tuple[bytes, bytes]:
    """The heads, and the body without compression or the chunk sizes that `curl --raw` keeps."""
    found = _RAW_HEAD.match(data)
    head = found[0] if found else b""
    body = data[len(head) :]
    if b"chunked" in head.lower() and _CHUNK_SIZE.match(body):
        pieces, at = [], 0
        while (size := _CHUNK_SIZE.match(body, at)) and (length := int(size[1], 16)):
            pieces.append(body[size.end() : size.end() + length])
            at = size.end() + length + 2
        body = b"".join(pieces)
    if encoding := _MAGIC.get(body[:2]):
        plain = inflate_whole(encoding, body, MAX_CAPTURE_BYTES)
        if plain is None:
            raise CaptureError(f"it looks like {encoding.decode()}, but is corrupt or too large")
        body = plain
    return head, body


def _as_sse_if_json_lines(body: bytes) -> bytes:
    """One event to a line: the event itself, or `{"event": …, "data": …}` round it."""
    if not body.lstrip().startswith(b"{"):
        return body
    lines = [line.strip() for line in body.splitlines() if line.strip()]
    first = parse(lines[0])
    if not isinstance(first, dict) or (len(lines) == 1 and not _is_wrapper(first)):
        return body
    return b"\n\n".join(map(_as_sse_event, lines))


def _is_wrapper(value: dict[str, object]) -> bool:
    return "data" in value and value.keys() <= {"event", "data", "id"}


def _as_sse_event(line: bytes) -> bytes:
    value = parse(line)
    name = b""
    if isinstance(value, dict) and _is_wrapper(value):
        name, value = str(value.get("event") or "").encode(errors="replace"), value["data"]
        line = json.dumps(value).encode()
    if isinstance(value, str):
        line = value.encode(errors="replace")
    return b"event: %s\ndata: %s" % (name, line.replace(b"\n", b"\ndata: "))
