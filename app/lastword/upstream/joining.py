"""Chooses how a later attempt goes on from what the receiver has, and writes its call."""

from msgspec.structs import replace

from lastword.net.headers import without
from lastword.records.metrics.registry import Metrics
from lastword.upstream.call import Call
from lastword.upstream.prefills import OF_THE_OLD_BODY, NoAnswer, call_for_rest, prefill_for
from lastword_auditor.wire import (
    AfterReasoning,
    Audit,
    Continuation,
    Gate,
    Join,
    NotRetried,
    Reconnection,
    Replay,
    Shown,
    find_endpoint,
    prefix_of,
)


class Joining:
    """For one break."""

    def __init__(self, call: Call, gate: Gate, shown: Shown, whole: Audit) -> None:
        self._call = call
        self._prospects = gate.prospects
        self._shown = shown
        self._whole = whole
        self._at_word_end = gate.is_at_word_end

    def obstacle(self) -> NotRetried | None:
        """What rules every join out, without asking the upstream."""
        if self._prospects.reconnects:
            return None if self._reconnection() else NotRetried.HAS_EFFECTS
        if self._shown.is_bound:
            return NotRetried.BOUND
        can_join = self._shown.is_only_reasoning or self._prospects.replays or self._can_continue()
        return None if can_join else self._prospects.refusal

    async def choose(self, metrics: Metrics) -> tuple[Join, Call] | NotRetried | None:
        """None if the upstream can't say yet."""
        call, shown, whole = self._call, self._shown, self._whole
        if self._prospects.reconnects:
            return self._reconnection()
        if shown.is_only_reasoning:
            return AfterReasoning(shown, whole), call
        try:
            prefill = await prefill_for(call, metrics) if self._can_continue() else None
        except NoAnswer:
            return (Replay(shown, whole), call) if self._prospects.replays else None
        if prefill is not None:
            join = Continuation(shown, whole, prefill, self._at_word_end)
            return join, await call_for_rest(call, prefill, join.prefix, join.tokens)
        return (Replay(shown, whole), call) if self._prospects.replays else NotRetried.RESTARTS

    def _can_continue(self) -> bool:
        text = self._shown.text if self._prospects.continues else None
        return bool(text and prefix_of(text, self._at_word_end))

    def _reconnection(self) -> tuple[Join, Call] | None:
        call, join = self._call, Reconnection(self._shown, self._whole)
        if call.is_client_signed or not (address := join.address(call.method, call.path)):
            return None
        path, own = address
        pairs = [pair for pair in call.query.split(b"&") if pair.partition(b"=")[0] not in own]
        query = b"&".join(filter(None, [*pairs, *map(b"=".join, own.items())]))
        endpoint = find_endpoint("GET", path.decode("latin-1"), query.decode("latin-1"))
        if endpoint is None:  # its path was mapped by an operator
            return None
        again = replace(call, method="GET", path=path, query=query, endpoint=endpoint)
        again.headers, again.info = (
            without(call.headers, b"content-type", *OF_THE_OLD_BODY),
            replace(call.info, resumes=True),
        )
        again.drop_body()
        return join, again
