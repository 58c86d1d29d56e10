"""How events change a round whose calls lack results, and how such a round is closed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeAlias, cast

from lastword_harness import events
from lastword_harness.content import statuses
from lastword_harness.content.messages import Part, SessionMessage, SurfaceLine, calls_of, parts_of
from lastword_harness.sessions.session import (
    Pending,
    Session,
    is_undecided,
    open_rounds,
    unanswered,
)

MAX_DEFERRED = 100  # rounds in a session. A further one is withdrawn by the next message

Answer: TypeAlias = events.ToolResult | events.ApprovalRequest | events.Approval
RoundEvent: TypeAlias = Answer | events.ToolUse | events.Surface | events.Delegation


def call_of(event: RoundEvent) -> str | None:
    """The id of a call that is in the event's round already, if there is one."""
    if isinstance(event, events.Surface):
        return event.call_id
    return event.via if isinstance(event, events.ToolUse) else event.id


def take(session: Session, run: Sequence[RoundEvent]) -> Session:
    """The session after these events. One that is about no open round changes nothing."""
    deferred = session.get("deferred", ())
    places: dict[str | None, int]
    places = {call["id"]: r["at"] for r in deferred for call in calls_of(parts_of(r["message"]))}
    for (at, change), alike in groupby(run, lambda e: (places.get(call_of(e)), _CHANGES[type(e)])):
        if round := next((r for r in open_rounds(session) if r.get("at") == at), None):
            session = _with_round(session, change(round, list(alike)))
    return session


def closing_results(session: Session) -> list[events.ToolResult]:
    """What ends a turn's calls. Those that an approver is to decide go on waiting."""
    may_defer = len(session.get("deferred", ())) < MAX_DEFERRED
    return [
        result
        for round in open_rounds(session)
        for result in _closing(round, _lasting(round) if may_defer or "at" in round else set())
    ]


def withdraw_from(session: Session, at: int) -> Session:
    """A call waits only while its round is on the path."""
    leaving = (round for round in session.get("deferred", ()) if round["at"] >= at)
    return take(session, [result for round in leaving for result in _closing(round, set())])


def _closing(round: Pending, lasting: set[str]) -> Iterator[events.ToolResult]:
    for use in map(events.use_of, unanswered(round)):
        if use.id in lasting:
            if "at" not in round:
                yield events.no_result(use, "waiting", statuses.WAITING)
        elif is_undecided(round, use.id):
            yield events.no_result(use, "not_run", statuses.NOT_APPROVED)
        else:
            yield events.no_result(use, "unknown", statuses.INTERRUPTED)


def _lasting(round: Pending) -> set[str]:
    """The calls that wait for an approver, and all of a delegate that waits for one.

    A user who is asked, and writes something else, has answered. But a deferred round's question
    may have come while they were away.
    """
    calls, approvers = unanswered(round), round.get("approvers", {})
    roots = {
        call.get("via", call["id"])
        for call in calls
        if is_undecided(round, call["id"])
        and (call["id"] in approvers or "at" in round)
        and ("via" not in call or call["via"] in round.get("delegated", {}))
    }
    return {call["id"] for call in calls if call.get("via", call["id"]) in roots}


def _with_round(session: Session, round: Pending) -> Session:
    """It joins the messages once each call has a result, or a stand-in for one."""
    if "at" not in round and unanswered(round):
        return {**session, "pending": round}
    messages, changed = session["messages"], session.copy()
    if "at" not in round:
        del changed["pending"]
    at = round.get("at", len(messages))
    real = [result for result in round["results"] if result.get("status") != "waiting"]
    round = {**round, "results": real, "at": at}
    uses = map(events.use_of, unanswered(round))
    waits = [events.no_result(use, "waiting", statuses.WAITING) for use in uses]
    results = {result["toolUseId"]: result for result in (*real, *map(events.result_part, waits))}
    in_order = dict.fromkeys(call["id"] for call in calls_of(parts_of(round["message"])))
    answer = messages[at + 1] if at < len(messages) else SessionMessage(role="tool", content=[])
    answer = {**answer, "content": [results[id] for id in in_order]}
    changed["messages"] = [*messages[:at], round["message"], answer, *messages[at + 2 :]]
    others = [other for other in changed.pop("deferred", ()) if other["at"] != at]
    if deferred := [*others, round] if waits else others:
        changed["deferred"] = sorted(deferred, key=lambda each: each["at"])
    return changed


def _add_calls(round: Pending, uses: Sequence[events.ToolUse]) -> Pending:
    """A model's own calls came with their `round` event. The npm package sends none."""
    known = {call["id"] for call in calls_of(parts_of(round["message"]))}
    calls: dict[str, Part] = {}
    for use in uses:
        if use.id not in known and (use.via is None or use.via in known):
            calls.setdefault(use.id, events.call_part(use))
    if not calls:
        return round
    content = [*parts_of(round["message"]), *calls.values()]
    return {**round, "message": {**round["message"], "content": content}}


def _add_surfaces(round: Pending, surfaces: Sequence[events.Surface]) -> Pending:
    lines = (SurfaceLine(surfaceId=each.surface_id, line=each.line) for each in surfaces)
    message = round["message"]
    return {**round, "message": {**message, "surfaces": [*message.get("surfaces", ()), *lines]}}


def _add_delegated(round: Pending, waiting: Sequence[events.Delegation]) -> Pending:
    states = {event.id: cast(Session, event.session) for event in waiting}
    return {**round, "delegated": round.get("delegated", {}) | states}


def _add_answers(round: Pending, answers: Sequence[Answer]) -> Pending:
    waiting = {call["id"]: call for call in unanswered(round)}
    approvals, results = dict(round["approvals"]), list(round["results"])
    by_call: dict[str, dict[str, Any]] = {
        key: dict(cast(Any, round).get(key, {}))
        for key in ("approvers", "decidedBy", "reasons", "delegated")
    }
    corrected: dict[str, Part] = {}
    for event in answers:
        if (call := waiting.get(id := event.id)) is None:
            continue
        if isinstance(event, events.ApprovalRequest):
            approvals[id] = None
            by_call["approvers"] |= {id: event.approvers} if event.approvers else {}
        elif isinstance(event, events.Approval):
            approvals[id] = event.approved
            by_call["decidedBy"] |= {id: event.by} if event.by else {}
            by_call["reasons"] |= {id: event.reason} if event.reason else {}
            # Its delegate now goes on, and must never do so from that state again.
            by_call["delegated"].pop(call.get("via", id), None)
            if event.input is not None:
                corrected[id] = {**call, "input": event.input, "proposed": call["input"]}
        else:
            del waiting[id]
            results.append(result := events.result_part(event))
            if by := by_call["decidedBy"].get(id):
                result["decidedBy"] = by
            if reason := by_call["reasons"].get(id):
                result["reason"] = reason
            if event.status != "waiting":
                by_call["delegated"].pop(id, None)
                if approvals.get(id, False) is None:
                    del approvals[id]
    message = round["message"]
    if corrected:
        parts = (corrected.get(cast(str, part.get("id")), part) for part in parts_of(message))
        message = {**message, "content": list(parts)}
    changed = {**round, **by_call, "message": message, "results": results, "approvals": approvals}
    return cast(Pending, {k: v for k, v in changed.items() if v or k not in by_call})


_CHANGES: dict[type, Callable[[Pending, Any], Pending]] = {
    events.ToolUse: _add_calls,
    events.Surface: _add_surfaces,
    events.Delegation: _add_delegated,
    events.ApprovalRequest: _add_answers,
    events.Approval: _add_answers,
    events.ToolResult: _add_answers,
}
