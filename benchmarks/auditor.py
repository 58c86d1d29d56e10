"""The auditor alone, bytes to verdict, against the official SDKs parsing the same bytes."""

import gc
import json
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from time import process_time
from typing import Any

import anthropic
import httpx2
import openai
from google import genai

from benchmarks.figures import Figures
from lastword_auditor import StreamAuditor

SAMPLE_SECONDS = 1


def on_recordings(figures: Figures, runs: int, corpus: Path) -> None:
    """`corpus` has a manifest.jsonl, with a `file` and a `dialect` on each line."""
    entries = map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines())
    streams = [(entry["dialect"], (corpus / entry["file"]).read_bytes()) for entry in entries]
    warnings.simplefilter("ignore")
    sdks = _Sdks()
    readable = [(dialect, body) for dialect, body in streams if sdks.parse(dialect, body)[0]]
    gc.freeze()  # or whoever sets off a full collection pays for walking the SDKs' modules
    for _ in range(runs):
        for name, parse in (("the auditor", _audit), ("the SDKs", sdks.parse)):
            events = seconds = 0.0
            while seconds < SAMPLE_SECONDS:
                for stream in readable:
                    count, spent = parse(*stream)
                    events, seconds = events + count, seconds + spent
            figures.add("events a second", name, events / seconds)
    figures.add("recordings", "used", len(readable))


def _audit(dialect: str, body: bytes) -> tuple[float, float]:
    began = process_time()
    auditor = StreamAuditor(dialect)
    auditor.feed(body)
    return auditor.finish("iterator_end").event_count, process_time() - began


class _Sdks:
    def __init__(self) -> None:
        self._body = b""
        client = httpx2.Client(transport=httpx2.MockTransport(self._reply))
        where: dict[str, Any] = {
            "api_key": "-",
            "base_url": "http://127.0.0.1",
            "http_client": client,
        }
        gpt, claude = openai.OpenAI(**where), anthropic.Anthropic(**where)
        options: Any = {"base_url": "http://127.0.0.1", "httpx_client": client}
        self._google = google = genai.Client(api_key="-", http_options=options)
        self._open: dict[str, Callable[[], Iterable[Any]]] = {
            "openai-chat": lambda: gpt.chat.completions.create(model="m", messages=[], stream=True),
            "openai-responses": lambda: gpt.responses.create(model="m", input="", stream=True),
            "anthropic-messages": lambda: claude.messages.create(
                model="m", messages=[], max_tokens=1, stream=True
            ),
            "gemini": lambda: google.models.generate_content_stream(model="m", contents="-"),
        }

    def parse(self, dialect: str, body: bytes) -> tuple[float, float]:
        """From the first event on, so that building the request is not held against the SDK."""
        self._body = body
        try:
            events = iter(self._open[dialect]())
            next(events)
            began = process_time()
            return sum(1 for _ in events), process_time() - began
        except Exception:  # it raises on a provider's error, and on some healthy streams
            return 0, 0

    def _reply(self, request: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"}, content=self._body
        )
