"""A client of Chat Completions can't take text back, and would join a broken draft to its retry."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import text_of
from lastword_harness.events import Event

BROKE_OFF = "the model's reply broke off, and its next try did not begin with the same words"


async def one_answer(turn: AsyncGenerator[Event, Any]) -> AsyncGenerator[Event]:
    """A retry goes on from the text that was sent, if it repeats that exactly.

    Otherwise the turn is left before any of that reply's calls runs, and ends in an error.
    """
    sent: list[str] = []  # of this round
    owed, matched = "", 0  # what a retry must repeat, and how much of that it has
    async with aclosing(turn):
        async for event in turn:
            match event:
                case events.Text(text):
                    repeated = text[: len(owed) - matched]
                    if not owed.startswith(repeated, matched):
                        break
                    matched += len(repeated)
                    sent.append(text[len(repeated) :])
                    yield events.Text(sent[-1])
                    continue
                case events.Discard():
                    owed, matched = "".join(sent), 0
                case events.Round(parts):
                    if not (whole := text_of(parts)).startswith(owed):
                        break
                    if matched < len(owed):  # it came in no deltas
                        yield events.Text(whole[len(owed) :])
                    sent, owed, matched = [], "", 0
            yield event
        else:
            return
    yield events.Error(BROKE_OFF, Outcome.TRANSPORT_CLOSED)
