"""Recorded and synthetic replies from `../shared`, beside the checkout, as pytest parameters.

Where that folder is absent, each loader gives one skipped parameter.
"""

import base64
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
_DIALECTS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")


@dataclass(frozen=True)
class Recording:
    name: str
    dialect: str
    body: bytes = field(repr=False)
    outcome: str
    stop_reason: str | None


@dataclass(frozen=True)
class Fault:
    name: str
    dialect: str
    status: int
    headers: dict[str, str]
    chunks: list[bytes] = field(repr=False)  # Not compressed, even where `gzip` is set.
    gzip: bool
    ending: str  # close, reset or stall
    outcome: str
    successful: bool


@dataclass(frozen=True)
class Capture:
    name: str
    dialect: str
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Case:
    name: str
    dialect: str
    status: int
    headers: dict[str, str]
    chunks: list[bytes | float] = field(repr=False)  # A number is a pause, in seconds.
    ending: str
    streamed: bool
    settings: dict
    expect: dict


@dataclass(frozen=True)
class Exchange:
    name: str
    dialect: str
    path: str
    request: dict
    status: int
    content_type: str
    body: bytes = field(repr=False)
    streamed: bool
    outcome: str
    last_word_at: int | None


def implied_request(dialect, body, path, fields):
    """The method, path and JSON body of the request that a recorded stream answers."""
    if dialect == "openai-responses" and b"response.created" not in body:
        return "GET", f"{path}/resp_1?stream=true&starting_after=0", None
    indexes = set(re.findall(rb'"choices": ?\[\{"index": ?(\d+)', body))
    return "POST", path, fields | ({"n": len(indexes)} if len(indexes) > 1 else {})


def cases():
    folder = SHARED / "cases"
    return _params(folder, [_case(path) for path in sorted(folder.glob("*.json"))])


def corpus(folder=SHARED / "corpus"):
    manifest = folder / "manifest.jsonl"
    lines = manifest.read_bytes().splitlines() if manifest.exists() else []
    return _params(folder, [_recording(folder, json.loads(line)) for line in lines])


def exchanges():
    """Replies of the endpoints beyond the first four dialects' own."""
    folder = SHARED / "recordings"
    manifest = folder / "manifest.jsonl"
    lines = manifest.read_bytes().splitlines() if manifest.exists() else []
    return _params(folder, [_exchange(folder, json.loads(line)) for line in lines])


def faults(gzip=None):
    folder = SHARED / "faults"
    found = map(_fault, sorted(folder.glob("*.json")))
    return _params(folder, [fault for fault in found if gzip in (None, fault.gzip)])


def captures():
    folder = SHARED / "captures"
    return _params(folder, [_capture(path) for path in sorted(folder.glob("*.sse"))])


def _recording(folder, entry):
    body = (folder / entry["file"]).read_bytes()
    return Recording(entry["file"], entry["dialect"], body, entry["outcome"], entry["stop_reason"])


def _exchange(folder, entry):
    name = entry.pop("file")
    del entry["source"]
    return Exchange(name=name, body=(folder / name).read_bytes(), **entry)


def _chunk(chunk):
    if isinstance(chunk, str):
        return chunk.encode()
    return chunk["pause"] if "pause" in chunk else base64.b64decode(chunk["base64"])


def _case(path):
    case = json.loads(path.read_bytes())
    return Case(
        name=path.stem,
        chunks=list(map(_chunk, case["chunks"])),
        streamed=case.get("streamed", True),
        settings=case.get("settings", {}),
        **{key: case[key] for key in ("dialect", "status", "headers", "ending", "expect")},
    )


def _fault(path):
    case = json.loads(path.read_bytes())
    chunks = list(map(_chunk, case["chunks"]))
    return Fault(
        name=path.stem,
        chunks=chunks,
        **{key: case[key] for key in ("dialect", "status", "headers", "gzip", "ending")},
        **case["expect"],
    )


def _capture(path):
    dialect = next(name for name in _DIALECTS if name in path.stem)
    return Capture(path.stem, dialect, path.read_bytes())


def _params(folder, items):
    if not items:
        absent = pytest.mark.skip(reason=f"../shared/{folder.name} is absent")
        return [pytest.param(None, id="absent", marks=absent)]
    return [pytest.param(item, id=item.name) for item in items]
