"""Recorded and synthetic replies from `../shared`, beside the checkout, as pytest parameters.

Where that folder is absent, each loader gives one skipped parameter.
"""

import base64
import json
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


def corpus():
    folder = SHARED / "corpus"
    manifest = folder / "manifest.jsonl"
    lines = manifest.read_bytes().splitlines() if manifest.exists() else []
    return _params(folder, [_recording(folder, json.loads(line)) for line in lines])


def faults():
    folder = SHARED / "faults"
    return _params(folder, [_fault(path) for path in sorted(folder.glob("*.json"))])


def captures():
    folder = SHARED / "captures"
    return _params(folder, [_capture(path) for path in sorted(folder.glob("*.sse"))])


def _recording(folder, entry):
    body = (folder / entry["file"]).read_bytes()
    return Recording(entry["file"], entry["dialect"], body, entry["outcome"], entry["stop_reason"])


def _fault(path):
    case = json.loads(path.read_bytes())
    chunks = [
        chunk.encode() if isinstance(chunk, str) else base64.b64decode(chunk["base64"])
        for chunk in case["chunks"]
    ]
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
