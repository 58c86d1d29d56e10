"""The harness's one seam: a request in, deltas out, then one audited reply."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from lastword_auditor.wire import ANSWERS, Outcome
from lastword_harness.content.messages import Citation, Native, Part, SessionMessage
from lastword_harness.errors import HarnessError
from lastword_harness.events import Usage
from lastword_harness.support.large_json import is_brief

# What a stream shows: its first event, thinking, text, a part of a tool call, and its last word.
# A model that makes its own tries sends `retry` between them, which withdraws what it has shown.
DeltaKind: TypeAlias = Literal["start", "thinking", "text", "call", "end", "retry"]
OnDelta: TypeAlias = Callable[[DeltaKind, str], Awaitable[None]]
# What the provider would not take. `request` is anything else in it, or something unnamed.
Refused: TypeAlias = Literal["files", "summaries", "request"]
DEFAULT_CONTEXT_TOKENS = 128_000


@dataclass(frozen=True, slots=True)
class PromptBlock:
    text: str
    ends_cache: bool = False


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    input_schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelOptions:
    """An option that is not set leaves no trace in the request."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: Sequence[str] = ()
    # True, a budget in tokens, or an effort such as "low".
    thinking: bool | int | str | None = None
    # "auto", "none", "required" or a tool's name. The last two bind only a turn's first round.
    tool_choice: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)  # merged into the request's body

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):  # each of its letters would stop the model
            raise HarnessError("stop must be a list of strings")


@dataclass(frozen=True, slots=True)
class Failure:
    """`message` is for people. Every decision comes from the other fields."""

    message: str
    retryable: bool = False  # it is temporary, so the same request may well succeed
    wait: float | None = None  # seconds before the next try, if the model knows better than backoff
    too_long: bool = False  # the request did not fit the model's context
    _: KW_ONLY
    refused: Refused | None = None
    lasting: bool = True  # what it teaches holds for later turns too, as an outage's words don't


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    system: Sequence[PromptBlock] = ()
    messages: Sequence[SessionMessage]
    tools: Sequence[ToolSpec] = ()
    options: ModelOptions = field(default_factory=ModelOptions)
    max_reply_values: int | None = None  # a model that reads more may stop at once
    may_be_empty: bool = False  # a reply that says nothing is no failure here

    @property
    def is_long(self) -> bool:
        """Whether writing it would hold the event loop."""
        tools = [[tool.description, tool.input_schema] for tool in self.tools]
        return not is_brief([self.messages, tools])

    @property
    def system_text(self) -> str:
        return "\n\n".join(block.text for block in self.system)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    outcome: Outcome
    stop_reason: str | None = None
    parts: Sequence[Part] = ()
    thinking: str = ""
    native: Native | None = None
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None  # set unless the outcome is the provider's honest word
    sources: Sequence[Citation] = ()
    may_be_empty: bool = False  # if it has no text, that is as it should be
    files_left_out: Sequence[str] = ()  # the labels of those that the model can't take

    def __post_init__(self) -> None:
        # The loop goes by `failure`, so a model that left it out would pass a fragment as whole.
        object.__setattr__(self, "outcome", Outcome(self.outcome))
        if self.outcome not in ANSWERS and self.failure is None:
            object.__setattr__(self, "failure", Failure(self.outcome.value))


class Model(ABC):
    @abstractmethod
    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        """A failure at the provider is data, in the reply. Cancelling closes the request."""

    async def context_tokens(self, request: ModelRequest) -> int:
        """How large a request it takes, with room left for the answer. `request` is uncut."""
        return DEFAULT_CONTEXT_TOKENS

    async def aclose(self) -> None:  # noqa: B027
        """Let go of connections. The model can still be used afterwards."""
