"""A session as its model is told it. Positions stay, since `memory` counts by them."""

from collections.abc import Sequence

from lastword_harness.earlier_calls import as_notes
from lastword_harness.messages import Message, calls_of, parts_of
from lastword_harness.session import Session


def for_model(session: Session) -> list[Message]:
    return _without_delegates_calls(as_notes(session["messages"]))


def _without_delegates_calls(messages: Sequence[Message]) -> list[Message]:
    """They are there for people to decide and to see. This model never made them."""
    view = list(messages)
    for at, message in enumerate(messages):
        if theirs := {call["id"] for call in calls_of(parts_of(message)) if "via" in call}:
            for each, one in enumerate(messages[at : at + 2], at):
                own = [p for p in parts_of(one) if p.get("toolUseId", p.get("id")) not in theirs]
                view[each] = {**one, "content": own}
    return view
