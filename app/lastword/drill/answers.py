"""What the stand-in model says, in no dialect."""

import json
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Literal, NamedTuple

from lastword.drill.arguments import example_arguments
from lastword.drill.faults import Fault

Ending = Literal["stop", "tool", "length", "refusal"]

PROSE = (
    "A stream that stops is not a stream that finished. This answer comes from a drill, "
    "and it is whole only if it ends."
)
REFUSAL = "I can't help with that."
CHARACTERS_PER_TOKEN = 4


class OfferedTool(NamedTuple):
    name: str
    schema: Any


STAND_IN_TOOL = OfferedTool("lookup_order", {"properties": {"order_id": {"type": "string"}}})


@dataclass(frozen=True, slots=True)
class Answer:
    # One token each: of text, or of the arguments when a tool is called.
    pieces: list[str]
    ending: Ending
    tool: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def arguments(self) -> Any:
        """The call's arguments, or None where they are not JSON."""
        try:
            return json.loads(self.text)
        except ValueError:
            return None

    @property
    def is_broken_call(self) -> bool:
        return self.tool is not None and self.arguments is None


NOTHING = Answer([], "stop")


def compose(fault: Fault, words: int, tool: OfferedTool | None) -> Answer:
    if fault is Fault.EMPTY:
        return NOTHING
    if fault is Fault.REFUSAL:
        return Answer(_words(REFUSAL, len(REFUSAL.split())), "refusal")
    if fault is Fault.BAD_ARGUMENTS:
        return _first_half(_call(tool or STAND_IN_TOOL), "tool")
    whole = _call(tool) if tool else Answer(_words(PROSE, words), "stop")
    return _first_half(whole, "length") if fault is Fault.TOKEN_LIMIT else whole


def _words(text: str, count: int) -> list[str]:
    first, *rest = islice(cycle([f" {word}" for word in text.split()]), count)
    return [first.lstrip(), *rest]


def _call(tool: OfferedTool) -> Answer:
    text = json.dumps(example_arguments(tool.schema))
    # Even `{}` comes in two pieces, so that half of a call is never JSON.
    size = min(CHARACTERS_PER_TOKEN, len(text) // 2)
    return Answer([text[at : at + size] for at in range(0, len(text), size)], "tool", tool.name)


def _first_half(answer: Answer, ending: Ending) -> Answer:
    return Answer(answer.pieces[: (len(answer.pieces) + 1) // 2], ending, answer.tool)
