"""A model that follows a script, to test an agent offline."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lastword_auditor.wire import ANSWERS, Outcome
from lastword_harness.content.messages import Citation, Part, ToolUsePart, text_part
from lastword_harness.errors import HarnessError
from lastword_harness.events import Usage
from lastword_harness.models.base import Failure, Model, ModelRequest, OnDelta, Reply

__all__ = ["Say", "ScriptedModel"]


@dataclass(frozen=True, slots=True)
class Say:
    """One reply. An `outcome` such as "transport_closed" makes it break after its text."""

    text: str = ""
    _: KW_ONLY
    calls: Sequence[tuple[str, Mapping[str, Any]]] = ()  # each a tool's name and its input
    thinking: str = ""
    outcome: str | None = None
    stop_reason: str | None = None
    usage: Usage = Usage(1, 1)  # noqa: RUF009
    sources: Sequence[Citation] = ()

    def __post_init__(self) -> None:
        if self.outcome not in (None, *Outcome):
            raise HarnessError(f"outcome must be one of {', '.join(Outcome)}, not {self.outcome!r}")
        match self.calls:
            case [*calls] if all(isinstance(c, tuple | list) and len(c) == 2 for c in calls):
                if self.outcome == "tool_use" and not calls:
                    raise HarnessError("the outcome tool_use needs a call")
            case _:
                raise HarnessError('calls must be a list such as [("add", {"a": 1})]')


class ScriptedModel(Model):
    """Gives its replies in order, word by word. `calls` holds the requests that it was sent."""

    def __init__(self, *script: Say | str) -> None:
        self.calls: list[ModelRequest] = []
        self._script = [Say(line) if isinstance(line, str) else line for line in script]

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        self.calls.append(request)
        number = len(self.calls)
        if number > len(self._script):
            problem = f"the model was called {number} times, and its script has {len(self._script)}"
            return Reply(outcome=Outcome.ERROR, failure=Failure(problem))
        say = self._script[number - 1]
        outcome = Outcome(say.outcome or ("tool_use" if say.calls else "completed"))

        await on_delta("start", "")
        for word in _words(say.thinking):
            await on_delta("thinking", word)
        for word in _words(say.text):
            await on_delta("text", word)
        parts: list[Part] = [text_part(say.text)] if say.text else []
        for index, (name, given) in enumerate(say.calls, 1):
            await on_delta("call", "")
            call_id = f"call_{number}_{index}"
            parts.append(ToolUsePart(type="tool_use", id=call_id, name=name, input=dict(given)))
        if outcome not in ANSWERS:
            retryable = outcome is not Outcome.CANCELLED
            failure = Failure(f"{outcome}: the script says so", retryable=retryable)
            return Reply(outcome=outcome, usage=say.usage, failure=failure)
        await on_delta("end", "")
        return Reply(
            outcome=outcome,
            stop_reason=say.stop_reason or outcome.value,
            parts=parts,
            thinking=say.thinking,
            sources=say.sources,
            usage=say.usage,
        )


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)
