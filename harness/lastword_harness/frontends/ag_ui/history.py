"""A session as AG-UI's messages: for each round its reasoning, its reply, and each result."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from lastword_harness.content.files import inline_data, media_type_of
from lastword_harness.content.messages import Attachment, Part, ToolResultPart, ToolUsePart
from lastword_harness.frontends.ag_ui.surfaces import SURFACE, Activities
from lastword_harness.frontends.base import dump
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    ChatExchange,
    ShownRound,
    Waits,
    is_browsers,
)
from lastword_harness.frontends.integers import exact, exact_json

REFUSED = ("denied", "not_run")


def reply_id(key: str, round: int | None) -> str:
    return f"{key}:reply:{'earlier' if round is None else round}"


def reasoning_id(key: str, round: int | None) -> str:
    return f"{key}:reasoning:{round}"


@dataclass(frozen=True, slots=True)
class Thread:
    """A page runs any call of its own tools that it sees, so it sees only those that it may run."""

    runs_in_browser: frozenset[str]
    handed: Set[str]  # the page's calls that it is to run now
    waiting: Set[str]  # the calls that have our words in place of a result

    def messages(self, exchanges: Sequence[ChatExchange]) -> Iterator[dict[str, Any]]:
        activities = Activities(exchanges)
        for exchange in exchanges:
            said = exchange.asked["content"]
            content = said if isinstance(said, str) else [_content_part(part) for part in said]
            # A run that failed may have left no other message to carry its verdict.
            ending = exchange.failure or {"leftOut": exchange.left_out}
            about = marks(**ending, result=exact(exchange.output))
            yield {"id": exchange.id, "role": "user", "content": content, **about}
            for number, round in exchange.numbered_rounds():
                yield from self.replies(exchange.key, number, round, activities)

    def replies(
        self, key: str, number: int | None, round: ShownRound, activities: Activities | None = None
    ) -> Iterator[dict[str, Any]]:
        if thinking := round.message.get("thinking"):
            yield {"id": reasoning_id(key, number), "role": "reasoning", "content": thinking}
        calls = {call["id"]: call for call in round.calls if self._shows(call, round)}
        reply: dict[str, Any] = {"id": reply_id(key, number), "role": "assistant"}
        if round.text or round.sources or not calls:
            reply["content"] = round.text
        reply |= marks(outcome=round.message.get("outcome"), sources=round.sources or None)
        for id, call in calls.items():
            function = {"name": call["name"], "arguments": arguments_of(call)}
            shown = {"id": id, "type": "function", "function": function}
            reply.setdefault("toolCalls", []).append(shown | marks(via=call.get("via")))
        yield reply
        for activity in activities.begun.get((key, number), ()) if activities else ():
            kind = {"role": "activity", "activityType": SURFACE}
            yield {"id": activity.id, **kind, "content": activity.content()}
        for id in calls:
            if id in round.results:
                yield result_message(round.results[id], is_earlier=number is None)
            elif id in self.waiting:
                yield plain_result(id, WAITS_FOR_OTHERS, "waiting")

    def _shows(self, call: ToolUsePart, round: ShownRound) -> bool:
        if not is_browsers(call, self.runs_in_browser):
            return True
        result = round.results.get(call["id"])
        return result["status"] not in REFUSED if result else call["id"] in self.handed


def to_hand_over(waits: Waits) -> list[str]:
    """While an interrupt is open, a client can start no run that would bring their results."""
    return [] if waits.asked else list(waits.due)


def left_waiting(waits: Waits) -> list[str]:
    """Calls that neither an interrupt nor the page will answer. Clients would show them running."""
    is_interrupted = not waits.deferred.issuperset(waits.asked)
    return [id for id in waits.others if id in waits.deferred or not is_interrupted]


def arguments_of(call: ToolUsePart) -> str:
    return exact_json(dump(call["input"]).decode())


def result_message(result: ToolResultPart, is_earlier: bool = False) -> dict[str, Any]:
    content = _result_content(exact_json(result["content"]), result.get("files", ()))
    about = {"isError": result.get("isError") or None, "earlier": is_earlier or None}
    return plain_result(result["toolUseId"], content, result["status"], **about)


def plain_result(id: str, content: Any, status: str, **about: Any) -> dict[str, Any]:
    message = {"id": f"{id}:result", "role": "tool", "toolCallId": id, "content": content}
    return message | marks(status=status, **about)


def marks(**given: Any) -> dict[str, Any]:
    """`metadata` with those that are not None, if there are any."""
    metadata = {key: value for key, value in given.items() if value is not None}
    return {"metadata": metadata} if metadata else {}


def _result_content(text: str, files: Sequence[Attachment]) -> str | list[dict[str, Any]]:
    return [{"type": "text", "text": text}, *map(_content_part, files)] if files else text


def _content_part(part: Part) -> dict[str, Any]:
    if part["type"] != "image" and part["type"] != "file":
        return dict(part)
    inline = inline_data(part)
    source = (
        {"type": "data", "value": inline[1]} if inline else {"type": "url", "value": part["url"]}
    )
    if media_type := media_type_of(part):
        source["mimeType"] = media_type
    kind = "image" if part["type"] == "image" else "document"
    return {"type": kind, "source": source, **marks(filename=part.get("name"))}
