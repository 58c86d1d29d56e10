"""A session as UI messages: one assistant's message for each exchange, and a step for a round."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness.frontends.ai_sdk.parts import (
    file_part,
    filename,
    output_part,
    source_part,
    tool_files,
)
from lastword_harness.frontends.base import Note, SessionView
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    ChatExchange,
    Round,
    exchanges,
    is_browsers,
    structured,
    waits_for_others,
)
from lastword_harness.messages import Part, ToolUsePart, parts_of
from lastword_harness.session import awaits_approval

REPLY = ":reply"  # after the exchange's key
EARLIER = {"lastword": {"earlier": True}}  # on a call that ran on another branch


def ui_messages(view: SessionView, notes: Sequence[Note]) -> Iterator[dict[str, Any]]:
    for exchange in exchanges(view.session, notes):
        parts = [_user_part(part) for part in parts_of(exchange.asked)]
        yield {"id": exchange.id, "role": "user", "parts": parts}
        if exchange.rounds or exchange.failure:
            yield {
                "id": exchange.key + REPLY,
                "role": "assistant",
                "metadata": exchange.failure or {"outcome": _outcome(exchange)},
                "parts": list(_reply(exchange, view)),
            }


def has_browser_call(calls: Sequence[ToolUsePart], view: SessionView) -> bool:
    """Then a call that awaits approval must not count as the server's.

    `lastAssistantMessageIsCompleteWithToolCalls` overlooks the server's calls. It would take the
    step for complete once the browser's have results, and send it again and again.
    """
    return any(is_browsers(call, view.runs_in_browser) for call in calls)


def _outcome(exchange: ChatExchange) -> str:
    last = next((r for r in reversed(exchange.rounds) if not r.is_earlier), exchange.rounds[0])
    if not last.calls:
        return last.message.get("outcome", Outcome.COMPLETED.value)
    is_waiting = len(last.results) < len(last.calls)  # or else a limit ended the turn
    return (Outcome.TOOL_USE if is_waiting else Outcome.INCOMPLETE).value


def _user_part(part: Part) -> dict[str, Any]:
    if part["type"] == "image" or part["type"] == "file":
        return file_part(part) | filename(part)
    return dict(part)


def _reply(exchange: ChatExchange, view: SessionView) -> Iterator[dict[str, Any]]:
    numbers = count()
    for round in exchange.rounds:
        yield from _said(round)
        yield from (source_part(source, exchange.key, next(numbers)) for source in round.sources)
        yield from _done(round, view)
    if exchange.output is not None:
        yield output_part(exchange.output)


def _said(round: Round) -> Iterator[dict[str, Any]]:
    yield {"type": "step-start"}
    if thinking := round.message.get("thinking"):
        yield {"type": "reasoning", "text": thinking, "state": "done"}
    if round.text:
        yield {"type": "text", "text": round.text, "state": "done"}


def _done(round: Round, view: SessionView) -> Iterator[dict[str, Any]]:
    for call in round.calls:
        yield {
            "type": f"tool-{call['name']}",
            "toolCallId": call["id"],
            "input": call["input"],
            "providerExecuted": round.is_earlier or not is_browsers(call, view.runs_in_browser),
            **({"callProviderMetadata": EARLIER} if round.is_earlier else {}),
            **_state(call["id"], round, view),
        }
    for surface in round.surfaces:
        data = {"surfaceId": surface["surfaceId"], "line": surface["line"]}
        yield {"type": "data-surface", "data": data}
    for id, result in round.results.items():
        yield from tool_files(id, result.get("files", ()))


def _state(id: str, round: Round, view: SessionView) -> dict[str, Any]:
    if (result := round.results.get(id)) is None:
        if waits_for_others(view.session, id):
            return {"state": "output-available", "output": WAITS_FOR_OTHERS}
        if not awaits_approval(view.session, id):
            return {"state": "input-available"}
        shared = {"providerExecuted": False} if has_browser_call(round.calls, view) else {}
        return {"state": "approval-requested", "approval": {"id": id}, **shared}
    said = result["content"]
    if not result.get("isError"):
        return {"state": "output-available", "output": structured(said)}
    if result["status"] != "denied":
        return {"state": "output-error", "errorText": said}
    reason = result.get("reason")
    approval = {"id": id, "approved": False} | ({"reason": reason} if reason else {})
    return {"state": "output-denied", "approval": approval}
