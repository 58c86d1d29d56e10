"""A session as chat libraries see it: each user's message, with all that answered it."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import (
    Citation,
    LeftOut,
    SessionMessage,
    SurfaceLine,
    ToolResultPart,
    ToolUsePart,
    attachments_of,
    calls_of,
    parts_of,
    results_of,
    text_of,
)
from lastword_harness.content.statuses import with_status
from lastword_harness.errors import HarnessError
from lastword_harness.frontends.base import MAX_ID_LENGTH, Note, Resume, Send, StaleRequestError
from lastword_harness.frontends.integers import exact_json
from lastword_harness.sessions import earlier_calls
from lastword_harness.sessions.branches import (
    asked_after,
    asked_anywhere,
    asked_on_path,
    exchange_key,
    keys_by_id,
)
from lastword_harness.sessions.reducer import is_kept
from lastword_harness.sessions.session import (
    Session,
    is_undecided,
    open_rounds,
    reserved_calls,
    unanswered,
)
from lastword_harness.support.large_json import excess

MAX_STRUCTURED_VALUES = 200_000  # a larger result or surface goes to the page as text
# In place of the result of a call that waits for others, until the real one replaces it.
WAITS_FOR_OTHERS = "Waiting for an approval."
# assistant-ui never runs a call that it has seen with an approval, so it approves one of this tool.
APPROVAL = "lastword_approval"
_STANDS_IN = "~for~"
UNKNOWN_HISTORY = (
    "messages: the server has no such conversation, and does not import one. It may have been "
    "deleted or have expired, or have another id. Begin a new chat"
)


@dataclass(slots=True)
class ShownRound:
    message: SessionMessage
    results: dict[str, ToolResultPart] = field(default_factory=dict)  # of the calls that ended

    @property
    def surfaces(self) -> list[SurfaceLine]:
        return self.message.get("surfaces", [])

    @property
    def text(self) -> str:
        return text_of(parts_of(self.message))

    @property
    def sources(self) -> list[Citation]:
        return self.message.get("sources", [])

    @property
    def calls(self) -> list[ToolUsePart]:
        return calls_of(parts_of(self.message))


@dataclass(slots=True)
class ChatExchange:
    id: str  # the user's message's
    key: str  # every other id derives from it, so that streams and history agree
    asked: SessionMessage
    earlier: ShownRound | None = None  # the calls that ran on branches which leave the path here
    rounds: list[ShownRound] = field(default_factory=list)
    failure: dict[str, Any] | None = None  # the verdict, if it ended badly and with no text
    outcome: Outcome | None = None  # where its messages don't tell
    output: Any = None  # a typed result
    left_out: LeftOut | None = None

    def numbered_rounds(self) -> list[tuple[int | None, ShownRound]]:
        """Other branches' calls take no number, or each edit would change the replies' ids."""
        return [*([(None, self.earlier)] if self.earlier else ()), *enumerate(self.rounds)]


@dataclass(slots=True)
class Waits:
    """The calls that have no result, by whom they wait for."""

    asked: dict[str, ToolUsePart] = field(default_factory=dict)  # the user, to decide
    due: dict[str, ToolUsePart] = field(default_factory=dict)  # the page, to run them
    others: dict[str, ToolUsePart] = field(default_factory=dict)  # an approver, or further calls
    undecided: set[str] = field(default_factory=set)  # by the user or by an approver
    deferred: set[str] = field(default_factory=set)  # the conversation has gone on since


class HistoryEntry(NamedTuple):
    """A message of a client's history."""

    id: str
    role: str
    has_text: bool


def exchanges(
    session: Session, notes: Sequence[Note] = (), in_brief: bool = False
) -> list[ChatExchange]:
    """`in_brief` keeps only as much of other branches as an event would."""
    endings = {(at, noted["type"]): noted for at, noted in notes}
    earlier = earlier_calls.by_position(session)
    if earlier and in_brief:
        earlier = _as_announced(earlier, earlier_calls.announced(session, 0)[0])
    messages = list(session["messages"])
    if pending := session.get("pending"):
        messages += [
            pending["message"],
            SessionMessage(role="tool", content=list(pending["results"])),
        ]

    found: list[ChatExchange] = []
    for at, message in enumerate(messages):
        if message["role"] == "user" and ("id" in message or not found):
            id = message.get("id", session["id"])
            found.append(ChatExchange(id, exchange_key(id, message.get("version", 1)), message))
        if not found:
            continue
        if not _is_copy(messages, at):
            _add(found[-1], message)
        if made := earlier.get(at):
            found[-1].earlier = round_of(made, found[-1].earlier)
        for kind in ("done", "error"):
            if ending := endings.get((at + 1, kind)):
                _end(found[-1], events.from_json(ending))
    return found


def round_of(made: events.EarlierCalls, first: ShownRound | None = None) -> ShownRound:
    first = first or ShownRound(SessionMessage(role="assistant", content=[]))
    calls, surfaces = [*first.calls, *made.calls], [*first.surfaces, *made.surfaces]
    # Branches show the same form, and a page refuses to create one twice.
    begins = {s["surfaceId"]: at for at, s in enumerate(surfaces) if creates_surface(s["line"])}
    surfaces = [s for at, s in enumerate(surfaces) if at >= begins.get(s["surfaceId"], 0)]
    results = first.results | {result["toolUseId"]: result for result in made.results}
    return ShownRound(
        SessionMessage(role="assistant", content=list(calls), surfaces=surfaces), results
    )


def creates_surface(line: str) -> bool:
    operation = structured(line) if "createSurface" in line else None
    return isinstance(operation, dict) and "createSurface" in operation


def shown_messages(session: Session) -> Iterator[tuple[int, SessionMessage]]:
    """Each with its position. Other branches' calls share that of the message which they follow."""
    messages, earlier = session["messages"], earlier_calls.by_position(session)
    for at, message in enumerate(messages):
        if not _is_copy(messages, at):
            yield at, message
        if made := earlier.get(at):
            said = SessionMessage(role="assistant", content=list(made.calls), earlier=True)
            yield at, ({**said, "surfaces": list(made.surfaces)} if made.surfaces else said)
            yield at, SessionMessage(role="tool", content=list(made.results))


def _is_copy(messages: Sequence[SessionMessage], at: int) -> bool:
    """Sessions of format 0005 have copies of other branches' calls."""
    return "earlier" in messages[at] or (at > 0 and "earlier" in messages[at - 1])


def _add(exchange: ChatExchange, message: SessionMessage) -> None:
    if message["role"] == "assistant":
        exchange.rounds.append(ShownRound(message))
        exchange.failure = exchange.outcome = None  # a late decision goes on after an ending
    elif message["role"] == "tool" and exchange.rounds:
        results = map(with_status, results_of(parts_of(message)))
        exchange.rounds[-1].results = {
            result["toolUseId"]: result for result in results if result["status"] != "waiting"
        }


def _end(exchange: ChatExchange, ending: events.Event | None) -> None:
    match ending:
        case events.Error() | events.Done("", outcome=Outcome.INCOMPLETE | Outcome.REFUSAL):
            exchange.failure = verdict(ending)
        case events.Done(outcome=outcome, output=output, left_out=left_out):
            exchange.outcome, exchange.output, exchange.left_out = outcome, output, left_out


def _as_announced(
    earlier: dict[int, events.EarlierCalls], told: events.EarlierCalls
) -> dict[int, events.EarlierCalls]:
    pairs = {pair[0]["id"]: pair for pair in zip(told.calls, told.results, strict=True)}
    lines = set(map(id, told.surfaces))  # by identity, since branches repeat each other's
    return {
        at: events.EarlierCalls(
            [call for call, _ in kept],
            [result for _, result in kept],
            [each for each in made.surfaces if id(each) in lines],
        )
        for at, made in earlier.items()
        if (kept := [pairs[call["id"]] for call in made.calls if call["id"] in pairs])
    }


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


def check_history(said: Sequence[HistoryEntry], session: Session) -> None:
    """To take it in would put forged turns before staff, and to drop it would lose it unseen."""
    first = next((at for at, message in enumerate(said) if message.role == "user"), len(said))
    if not session["messages"] and any(m.role == "assistant" and m.has_text for m in said[first:]):
        raise StaleRequestError(UNKNOWN_HISTORY)


def unknown_messages(said: Sequence[HistoryEntry], session: Session) -> list[str]:
    """Before the last: a page's greeting, and users' messages that never arrived."""
    known, keys = keys_by_id(session), asked_anywhere(session)
    first = next((at for at, message in enumerate(said) if message.role == "user"), 0)
    return [
        f"messages.{at}"
        for at, (id, role, has_text) in enumerate(said[:-1])
        if (role == "user" and id not in known)
        or (role == "assistant" and has_text and at < first and key_in(id) not in keys)
    ]


def send(message: Send, session: Session, shown: Sequence[str], shows_all: bool) -> Send:
    """The message in its place: after the last that the session knows of those `shown` before it.

    One that the session has already is an edit, or is to be answered again. One with nothing known
    before it follows the latest, unless its client `shows_all` the history that it has. So does one
    from a stale tab while a call waits for an approver, since to branch off could withdraw that.
    """
    if message.message_id in keys_by_id(session):
        return replace(message, replaces=message.message_id)
    if not shows_all and reserved_calls(session):
        return message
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


def kept_sources(round: events.Round) -> Sequence[Citation]:
    return round.sources if is_kept(round) else ()


def waits_in(session: Session, runs_in_browser: frozenset[str]) -> Waits:
    waits = Waits()
    for round in open_rounds(session):
        for call in unanswered(round):
            if is_undecided(round, id := call["id"]):
                waits.undecided.add(id)
                (waits.others if id in round.get("approvers", ()) else waits.asked)[id] = call
            elif is_browsers(call, runs_in_browser):
                waits.due[id] = call
            elif "via" in call or id in round.get("delegated", ()):
                waits.others[id] = call
            if "at" in round:
                waits.deferred.add(id)
    return waits


def stand_in_id(call_id: str, key: str, rounds: int) -> str:
    """For a call that is shown again, or approved apart, at the present end of an exchange."""
    return f"{call_id}{_STANDS_IN}{key}:{rounds}"


def call_behind(id: str, calls: Container[str]) -> str:
    return id if id in calls else id.partition(_STANDS_IN)[0]


def approval_of(call: ToolUsePart, key: str, rounds: int) -> ToolUsePart:
    id, input = stand_in_id(call["id"], key, rounds), {"name": call["name"], "input": call["input"]}
    return ToolUsePart(type="tool_use", id=f"{id}:approval", name=APPROVAL, input=input)


def awaited(said: Resume, waits: Waits) -> Resume | None:
    """Of all the decisions and results in a client's history, those that the server waits for."""
    undecided, due = waits.undecided, waits.due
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
        value = msgspec.json.decode(exact_json(text))
    except (ValueError, RecursionError):
        return text
    return text if excess(value, MAX_STRUCTURED_VALUES) else value
