"""Calls that ask an upstream to go on from a prefix, and finding out whether it does."""

import asyncio
import re
from contextlib import suppress
from time import monotonic

from msgspec.structs import replace

from lastword.net.bodies.fields import write_fields
from lastword.net.bodies.long_json import load
from lastword.net.budget import MemoryBudget
from lastword.net.headers import Headers, without
from lastword.records.metrics.registry import Metrics
from lastword.upstream.attempt import Attempt
from lastword.upstream.call import Call
from lastword_auditor.wire import PREFILLS, Json, Judged, Prefill, continued, probe, seam_of
from lastword_harness.support.long_work import run_work

MAX_REQUEST_BYTES = 16 << 20  # it is written anew in one step
PROBE_SECONDS = 60
KNOWN_SECONDS = 3600  # a model can be given another template, under the same name
MAX_KNOWN_MODELS = 1000
_VERSION = re.compile(rb"^/v1(?=/)|^")
OF_THE_OLD_BODY = (b"content-length", b"content-encoding", b"idempotency-key")


class NoAnswer(Exception):
    """The probe failed for a cause that says nothing of prefixes."""


def has_prefill(call: Call) -> bool:
    is_ours_to_write = not call.is_client_signed and len(call.plain_body) <= MAX_REQUEST_BYTES
    return bool(call.upstream.settings.continuation) and is_ours_to_write


async def call_for_rest(call: Call, prefill: Prefill, prefix: str, tokens: int) -> Call:
    def write() -> Call:
        assert call.dialect, "only generation is continued"
        request = continued(seam_of(call.dialect), load(call.plain_body), prefill, prefix, tokens)
        return _with_body(call, request, prefill)

    return await run_work("relay", call.is_long, write)


async def prefill_for(call: Call, metrics: Metrics) -> Prefill | None:
    """How this model is made to go on, if it can be. Replies that break together share a probe."""
    known, key = call.upstream.prefills, (call.dialect, call.info.model)
    if key not in known or known[key][0] < monotonic():
        if len(known) >= MAX_KNOWN_MODELS:
            known.clear()
        finding = asyncio.create_task(_find(replace(call), metrics))  # its body may be dropped
        known[key] = monotonic() + KNOWN_SECONDS, finding
    is_known, prefill = await asyncio.shield(known[key][1])
    if not is_known:
        known.pop(key, None)
        raise NoAnswer
    return prefill


async def _find(call: Call, metrics: Metrics) -> tuple[bool, Prefill | None]:
    """A prefix of one token adds one to a prompt that stays open. A closed turn adds its marks."""
    request = await run_work("relay", call.is_long, load, call.plain_body)
    named = call.upstream.settings.continuation
    with suppress(NoAnswer, TimeoutError):
        async with asyncio.timeout(PROBE_SECONDS):
            if (bare := await _prompt_tokens(call, request, None, metrics)) is None:
                raise NoAnswer
            for prefill in [PREFILLS[named]] if isinstance(named, str) else PREFILLS.values():
                if await _prompt_tokens(call, request, prefill, metrics) == bare + 1:
                    return True, prefill
            return True, None
    return False, None


async def _prompt_tokens(
    call: Call, request: Json, prefill: Prefill | None, metrics: Metrics
) -> int | None:
    assert call.dialect, "only generation is continued"
    if (asked := probe(seam_of(call.dialect), request, prefill)) is None:
        return None
    metrics.note_decision(call.upstream.name, "probe")
    attempt = Attempt(_with_body(call, asked, prefill), metrics, MemoryBudget(0), None)
    result = await attempt.run(_Nobody())
    if result.retryable:
        raise NoAnswer
    return result.report.tokens.input if result.report and result.report.tokens else None


def _with_body(call: Call, request: Json | None, prefill: Prefill | None) -> Call:
    assert call.endpoint and request is not None, "`may_continue` has seen to that"
    body, path = write_fields(request), call.path
    if prefill and prefill.root and not call.upstream.base_path:
        path = _VERSION.sub(prefill.root, path, count=1)
    info = call.endpoint.read_request(call.path.decode("latin-1"), body)
    return replace(
        call,
        path=path,
        headers=[*without(call.headers, *OF_THE_OLD_BODY), (b"content-length", b"%d" % len(body))],
        body=body,
        plain_body=body,
        outline=b"",
        info=replace(info, model=call.info.model),
    )


class _Nobody:
    def on_head(self, status: int, headers: Headers) -> None:
        pass

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bool:
        return True

    async def drain(self) -> None:
        pass
