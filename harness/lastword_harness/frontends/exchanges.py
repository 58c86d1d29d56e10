"""A session as chat libraries see it: each user's message, with all that answered it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from lastword_auditor.wire import Outcome
from lastword_harness import earlier_calls, events
from lastword_harness.branches import (
    asked_after,
    asked_anywhere,
    asked_on_path,
    exchange_key,
    keys_by_id,
)
from lastword_harness.errors import HarnessError
from lastword_harness.frontends.base import MAX_ID_LENGTH, Note, Resume, Send, StaleRequestError
from lastword_harness.json_size import excess
from lastword_harness.messages import (
    Message,
    Source,
    SurfaceLine,
    ToolResultPart,
    ToolUsePart,
    attachments_of,
    calls_of,
    parts_of,
    results_of,
    text_of,
)
from lastword_harness.reducer import is_kept
from lastword_harness.session import (
    Session,
    awaits_approval,
    is_delegated,
    is_reserved,
    waiting_calls,
)
from lastword_harness.statuses import with_status

MAX_STRUCTURED_VALUES = 200_000  # a larger result or surface goes to the page as text
# In place of the result of a call that waits for others, until the real one replaces it.
WAITS_FOR_OTHERS = "Waiting for an approval."


@dataclass(slots=True)
class Round:
    message: Message
    results: dict[str, ToolResultPart] = field(
        default_factory=dict
    )  # by call id, once they have ended

    @property
    def surfaces(self) -> list[SurfaceLine]:
        return self.message.get("surfaces", [])

    @property
    def text(self) -> str:
        return text_of(parts_of(self.message))

    @property
    def is_earlier(self) -> bool:
        """Its calls ran on another branch."""
        return "earlier" in self.message

    @property
    def sources(self) -> list[Source]:
        return self.message.get("sources", [])

    @property
    def calls(self) -> list[ToolUsePart]:
        return calls_of(parts_of(self.message))


@dataclass(slots=True)
class ChatExchange:
    id: str  # the user's message's
    key: str  # every other id derives from it, so that streams and history agree
    asked: Message
    rounds: list[Round] = field(default_factory=list)
    failure: dict[str, Any] | None = None  # the verdict, if it ended badly and with no text
    output: Any = None  # a typed result


def exchanges(session: Session, notes: Sequence[Note] = ()) -> list[ChatExchange]:
    failures: dict[int, dict[str, Any]] = {}
    outputs: dict[int, Any] = {}
    for position, noted in notes:
        match event := events.from_json(noted):
            case events.Error() | events.Done("", outcome=Outcome.INCOMPLETE | Outcome.REFUSAL):
                failures[position] = verdict(event)
            case events.Done(output=output):
                outputs[position] = output
    messages = list(session["messages"])
    if pending := session.get("pending"):
        messages += [pending["message"], Message(role="tool", content=list(pending["results"]))]

    found: list[ChatExchange] = []
    for position, message in shown_messages(session, messages):
        if message["role"] == "user" and ("id" in message or not found):
            id = message.get("id", session["id"])
            found.append(ChatExchange(id, exchange_key(id, message.get("version", 1)), message))
        elif message["role"] == "assistant" and found:
            found[-1].rounds.append(Round(message))
        elif message["role"] == "tool" and found and found[-1].rounds:
            results = map(with_status, results_of(parts_of(message)))
            ended = (result for result in results if result["status"] != "waiting")
            found[-1].rounds[-1].results = {result["toolUseId"]: result for result in ended}
        if found and position + 1 in failures:
            found[-1].failure = failures[position + 1]
        if found and position + 1 in outputs:
            found[-1].output = outputs[position + 1]
    return found


def shown_messages(session: Session, messages: Sequence[Message]) -> Iterator[tuple[int, Message]]:
    """Each with its position. Other branches' calls share that of the message which they follow."""
    earlier = earlier_calls.by_position(session) if "branches" in session else {}
    for at, message in enumerate(messages):
        # Sessions of format 0005 have copies of those.
        if "earlier" not in message and not (at and "earlier" in messages[at - 1]):
            yield at, message
        if made := earlier.get(at):
            said = Message(role="assistant", content=list(made.calls), earlier=True)
            yield at, ({**said, "surfaces": list(made.surfaces)} if made.surfaces else said)
            yield at, Message(role="tool", content=list(made.results))


def verdict(ending: events.Done | events.Error) -> dict[str, Any]:
    if isinstance(ending, events.Error):
        return {"outcome": str(ending.outcome or Outcome.ERROR), "error": ending.message}
    usage = events.to_json(ending)["usage"]
    outcome = str(ending.outcome or Outcome.COMPLETED)
    left_out = {"leftOut": ending.left_out} if ending.left_out else {}
    return {"outcome": outcome, "stopReason": ending.stop_reason, "usage": usage, **left_out}


def check_id(id: str, where: str) -> None:
    if not 0 < len(id) <= MAX_ID_LENGTH:
        raise HarnessError(f"{where}.id: expected 1 to {MAX_ID_LENGTH} characters")


def position_of(message: object, messages: Sequence[object]) -> int:
    """By identity: comparing models is slow."""
    return next(at for at, other in enumerate(messages) if other is message)


def has_message(session: Session, id: str) -> bool:
    """On the path."""
    return any(message.get("id") == id for message in session["messages"])


def send(message: Send, session: Session, shown: Sequence[str], shows_all: bool) -> Send:
    """The message in its place: after the last that the session knows of those `shown` before it.

    One that the session has already is an edit, or is to be answered again. One with nothing known
    before it follows the latest, unless its client `shows_all` the history that it has.
    """
    if message.message_id in keys_by_id(session):
        return replace(message, replaces=message.message_id)
    after = last_shown(session, shown)
    if after in session.get("branches", {}):
        return replace(message, branch=after)
    return replace(message, replaces=asked_after(session, after)) if after or shows_all else message


def last_shown(session: Session, shown: Sequence[str]) -> str | None:
    """The key of the last exchange that one of these messages belongs to."""
    by_id, keys = keys_by_id(session), asked_anywhere(session)
    candidates = (by_id.get(id) or key_in(id) for id in reversed(shown))
    return next((key for key in candidates if key in keys), None)


def key_in(reply_id: str) -> str:
    """The frontends name a reply by its exchange's key, and then `:reply`."""
    return reply_id.rpartition(":reply")[0]


def again(session: Session, message_id: str | None) -> Send:
    """A user's message sent anew, as the session has it. With no id, the latest."""
    asked = asked_anywhere(session)
    if message_id is None:
        found = next(reversed(asked_on_path(session)), None)
    else:
        found = asked.get(keys_by_id(session).get(message_id) or key_in(message_id))
    if found is None:
        raise StaleRequestError("the session has no such message to answer again")
    parts, id = parts_of(found), found["id"]
    return Send(text=text_of(parts), files=attachments_of(parts), message_id=id, replaces=id)


def is_browsers(call: ToolUsePart, runs_in_browser: frozenset[str]) -> bool:
    """A delegate's tool runs on the server, whatever its name."""
    return call["name"] in runs_in_browser and "via" not in call


def kept_sources(round: events.Round) -> Sequence[Source]:
    return round.sources if is_kept(round) else ()


def due_in_browser(session: Session, runs_in_browser: frozenset[str]) -> list[ToolUsePart]:
    return [
        call
        for call in waiting_calls(session)
        if is_browsers(call, runs_in_browser) and not awaits_approval(session, call["id"])
    ]


def awaiting_approval(session: Session) -> list[ToolUsePart]:
    return [call for call in waiting_calls(session) if awaits_approval(session, call["id"])]


def waits_for_others(session: Session, call_id: str) -> bool:
    """For a decision on a delegate's call, or for one that is not this user's to take."""
    return is_delegated(session, call_id) or is_reserved(session, call_id)


def awaited(said: Resume, session: Session, runs_in_browser: frozenset[str]) -> Resume | None:
    """Of all the decisions and results in a client's history, those that the server waits for."""
    undecided = {call["id"] for call in awaiting_approval(session)}
    due = {call["id"] for call in due_in_browser(session, runs_in_browser)}
    approvals = {id: said.approvals[id] for id in said.approvals if id in undecided}
    results = {id: it for id, it in said.results.items() if id in due and it != WAITS_FOR_OTHERS}
    inputs = {id: said.inputs[id] for id in said.inputs if id in approvals}
    answers = Resume(approvals=approvals, results=results, inputs=inputs)
    return answers if approvals or results else None


def structured(text: str) -> Any:
    """The object or array that this text spells, or else the text."""
    # The AI SDK fails a chat whose JSON has a key that could pollute a prototype.
    if not text.startswith(("{", "[")) or "__proto__" in text or '"prototype"' in text:
        return text
    if sum(map(text.count, ",[{")) > MAX_STRUCTURED_VALUES:
        return text
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
    return text if excess(value, MAX_STRUCTURED_VALUES) else value
