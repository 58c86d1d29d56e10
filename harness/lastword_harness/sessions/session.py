"""A session is plain JSON data: a turn's events, folded by the pure `reduce`.

`messages` holds only what passed the audit, and never a tool call without its result. So after any
event it is a history that a provider accepts. What is still under way stands beside it: `draft` is
the text of a round that has no verdict yet, and `pending` a round whose calls lack results.

A round that waits for an approver while the conversation goes on is `deferred`. It is in `messages`
too, where each such call has a result with the status `waiting`, until its own takes that place.
"""

import json
import secrets
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

import msgspec

from lastword_harness.content.messages import (
    Memory,
    Part,
    SessionMessage,
    ToolResultPart,
    ToolUsePart,
    calls_of,
    check_parts,
    parts_of,
)
from lastword_harness.errors import HarnessError
from lastword_harness.sessions import branches


class Draft(TypedDict):
    text: str
    parts: list[Part]


class Pending(TypedDict):
    message: SessionMessage
    results: list[ToolResultPart]
    approvals: dict[str, bool | None]  # by call id; None while a person's decision is awaited
    approvers: NotRequired[dict[str, Mapping[str, Any]]]  # by call id, where a tool names them
    decidedBy: NotRequired[dict[str, str]]
    reasons: NotRequired[dict[str, str]]
    delegated: NotRequired[dict[str, "Session"]]  # by call id: that of an agent which waits
    tokens: NotRequired[int]  # these two are a `carry` event's
    sealed: NotRequired[str]
    at: NotRequired[int]  # of a deferred round: its position in `messages`


class Session(branches.Tree):
    id: str
    draft: NotRequired[Draft]
    pending: NotRequired[Pending]
    deferred: NotRequired[list[Pending]]


def create_session(id: str | None = None) -> Session:
    return Session(id=id or f"s_{secrets.token_hex(12)}", messages=[])


def load_session(text: str | bytes) -> Session:
    """The session that `json.dumps` wrote."""
    try:
        session = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise HarnessError(f"a session must be JSON: {error}") from None
    check_session(session)
    return cast(Session, session)


def check_session(session: Any) -> None:
    is_session = isinstance(session, dict) and isinstance(session.get("id"), str)
    if not (is_session and isinstance(session.get("messages"), list)):
        raise HarnessError("expected a session, with an id and messages: see create_session")
    for index, message in enumerate(session["messages"]):
        _check_message(message, f"messages[{index}]")
    _checked(session, "memory", Memory)
    _check_branches(session)
    if "pending" in session:
        _check_round(session["pending"], "pending")
    for round in _checked(session, "deferred", list) if "deferred" in session else ():
        _check_round(round, "deferred")
        if round.get("at") not in range(len(session["messages"]) - 1):
            raise HarnessError("a session's deferred round needs `at`, its place in messages")


def _check_round(round: Any, where: str) -> None:
    match round:
        case {"message": message, "results": list(results), "approvals": dict()}:
            _check_message(message, f"{where}.message")
            check_parts(results, f"{where}.results")
            for delegated in _checked(round, "delegated", dict).values():
                check_session(delegated)
        case _:
            raise HarnessError(f"a session's {where} needs a message, results and approvals")


def _check_branches(session: Mapping[str, Any]) -> None:
    if "replaced" in session:
        _checked(session, "replaced", branches.Replaced)
    for key, branch in _checked(session, "branches", dict).items():
        match branch:
            case {"at": int(), "after": str() | None, "messages": [_, *_] as messages}:
                for index, message in enumerate(messages):
                    _check_message(message, f"branches[{key!r}].messages[{index}]")
            case _:
                raise HarnessError(f"a session's branch {key!r} needs at, after and messages")


def _checked(holder: Mapping[str, Any], key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(holder.get(key, {}), kind)
    except msgspec.ValidationError as error:
        raise HarnessError(f"a session's {key}: {error}") from None


def _check_message(message: Any, where: str) -> None:
    match message:
        case {"role": "user" | "assistant" | "tool", "content": str() | list() as content}:
            check_parts(content if isinstance(content, list) else (), f"{where}.content")
        case _:
            raise HarnessError(f"{where} needs content, and a role: user, assistant or tool")


def open_rounds(session: Session) -> list[Pending]:
    """The oldest first."""
    return [*session.get("deferred", ()), *([session["pending"]] if "pending" in session else ())]


def unanswered(round: Pending) -> list[ToolUsePart]:
    answered = {result["toolUseId"] for result in round["results"]}
    return [call for call in calls_of(parts_of(round["message"])) if call["id"] not in answered]


def is_undecided(round: Pending, call_id: str) -> bool:
    return round["approvals"].get(call_id, False) is None


def waiting_calls(session: Session) -> list[ToolUsePart]:
    """The calls that have no result yet."""
    return [call for round in open_rounds(session) for call in unanswered(round)]


def is_delegated(session: Session, call_id: str) -> bool:
    """Such a call waits only for the calls that were made `via` it."""
    return any(call_id in round.get("delegated", {}) for round in open_rounds(session))


def awaits_approval(session: Session, call_id: str) -> bool:
    return any(is_undecided(round, call_id) for round in open_rounds(session))


def approvers_of(session: Session, call_id: str) -> Mapping[str, Any] | None:
    """If the call awaits a decision which only they may take."""
    asking = (round for round in open_rounds(session) if is_undecided(round, call_id))
    return next((round.get("approvers", {}).get(call_id) for round in asking), None)


def reserved_calls(session: Session) -> list[tuple[ToolUsePart, Mapping[str, Any]]]:
    """Each with its approvers."""
    rounds = (round for round in open_rounds(session) if "approvers" in round)
    calls = (call for round in rounds for call in unanswered(round))
    return [(call, rule) for call in calls if (rule := approvers_of(session, call["id"]))]
