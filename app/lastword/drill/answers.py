"""What the stand-in model says, in no dialect."""

import json
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Literal, NamedTuple

from lastword.drill.arguments import example_arguments
from lastword.drill.faults import Fault
from lastword.drill.orders import Order

Ending = Literal["stop", "tool", "length", "refusal"]

PROSE = (
    "A stream that stops is not a stream that finished. This answer comes from a drill, "
    "and it is whole only if it ends."
)
OTHER_PROSE = (
    "A stream that breaks can be asked for again. A model then seldom gives the same answer, "
    "and neither does this drill just now."
)
# The first attempt's words, and those of a retry that differs.
THOUGHTS = ("Let me think about what is asked here.", "Let me see how best to answer this.")
PREAMBLES = ("I will look that up.", "I will ask a tool.")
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
    is_thought: bool = False
    # The blocks that come first: reasoning, then text before a call.
    before: tuple["Answer", ...] = ()

    @property
    def index(self) -> int:
        return len(self.before)

    @property
    def tokens(self) -> int:
        return sum(len(block.pieces) for block in (*self.before, self))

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


def compose(fault: Fault, words: int, tool: OfferedTool | None, prose: str = PROSE) -> Answer:
    if fault is Fault.EMPTY:
        return NOTHING
    if fault is Fault.REFUSAL:
        return Answer(_words(REFUSAL, len(REFUSAL.split())), "refusal")
    if fault is Fault.BAD_ARGUMENTS:
        return _first_half(_call(tool or STAND_IN_TOOL), "tool")
    whole = _call(tool) if tool else Answer(_words(prose, words), "stop")
    return _first_half(whole, "length") if fault is Fault.TOKEN_LIMIT else whole


def answer_to(order: Order, tool: OfferedTool | None, words_given: int) -> Answer:
    """With its leading blocks, and without the words that the request has as its prefix."""
    differs = order.retry == "different" and order.attempt % 2 == 0
    answer = compose(order.fault, order.words, tool, OTHER_PROSE if differs else PROSE)
    if words_given and not answer.tool:
        return replace(answer, pieces=answer.pieces[words_given:])
    before: tuple[Answer, ...] = ()
    if order.reasoning:
        before += (Answer(_words(THOUGHTS[differs], order.reasoning), "stop", is_thought=True),)
    if order.preamble and answer.tool:
        before += (Answer(_words(PREAMBLES[differs], order.preamble), "stop", before=before),)
    return replace(answer, before=before)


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
