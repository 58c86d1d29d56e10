"""What the targets share: replies to start from, ways to cut bytes into chunks, and a loop."""

import asyncio
import json
import random
from functools import cache
from itertools import product
from urllib.parse import unquote

from lastword.drill.answers import OfferedTool
from lastword.drill.dialects import DIALECTS
from lastword.drill.dialects.base import DrillRequest
from lastword.drill.faults import Fault
from lastword.drill.orders import Order
from lastword.drill.scripts import write_script
from lastword_auditor.endpoints import find_endpoint
from tests.support.shared import SHARED

MAX_INPUT_BYTES = 8192
TOOL = OfferedTool("lookup", {"type": "object", "properties": {"id": {"type": "string"}}})


@cache
def drill_replies():
    """Each different reply of the drill, as its request's target and form, status and chunks."""
    replies = {}
    for name, streamed, tool, fault in product(DIALECTS, (True, False), (None, TOOL), Fault):
        target, body = DIALECTS[name].example("m", streamed, tool)
        path, _, query = target.partition("?")
        call = DIALECTS[name](DrillRequest(path, query, json.dumps(body).encode()))
        script, _ = write_script(call, Order(fault, words=2))
        replies[(target, streamed), script.status, tuple(script.chunks)] = None
    return list(replies)


def bodies(recorded):
    """Each body with its endpoint, and whether a stream was asked for.

    They are the drill's, and on request the short recordings, if there are any.
    """
    for (target, streamed), _, chunks in drill_replies():
        yield _endpoint_at(target), streamed, b"".join(chunks)
    for endpoint, streamed, path in _recordings() if recorded else ():
        if endpoint and path.stat().st_size < MAX_INPUT_BYTES:
            yield endpoint, streamed, path.read_bytes()


def _recordings():
    for path in sorted(SHARED.glob("corpus/*/*")):
        if dialect := DIALECTS.get(path.parent.name):
            streamed = path.suffix != ".json"
            yield _endpoint_at(dialect.example("m", streamed)[0]), streamed, path
    for manifest in SHARED.glob("recordings/manifest.jsonl"):
        for entry in map(json.loads, manifest.read_bytes().splitlines()):
            yield _endpoint_at(entry["path"]), entry["streamed"], manifest.parent / entry["file"]


def _endpoint_at(target):
    path, _, query = target.partition("?")
    return find_endpoint("POST", unquote(path), query)


def split(data, count):
    """The first bytes, which choose a target's settings, and the rest."""
    return *data[:count].ljust(count, b"\0"), data[count:]


def chunked(body, seed):
    """The body in pieces. A short one, with a seed that divides by four, goes byte by byte."""
    draw = random.Random(seed).randint
    longest = (1, 4, 30, 300)[seed % 4] + len(body) // 200
    chunks, at = [], 0
    while at < len(body):
        chunks.append(body[at : (at := at + draw(1, longest))])
    return chunks


@cache
def loop():
    return asyncio.new_event_loop()


def run(coroutine):
    return loop().run_until_complete(coroutine)
