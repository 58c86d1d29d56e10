"""A turn is one stream of these events.

In JSON they have the shape that the npm package `@adia-ai/agent` 0.8 defines, extended only by
addition.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Literal, TypeAlias, cast, get_args

import msgspec

from lastword_auditor.wire import Outcome, Tokens
from lastword_harness.content.messages import (
    Attachment,
    Citation,
    LeftOut,
    Memory,
    Native,
    Part,
    Status,
    SurfaceLine,
    ToolResultPart,
    ToolUsePart,
    check_parts,
)
from lastword_harness.content.statuses import with_status
from lastword_harness.errors import HarnessError

Stage: TypeAlias = Literal[
    "sent", "started", "reasoning", "content", "validating", "retry", "tool", "done"
]
STAGES: tuple[Stage, ...] = get_args(Stage)
Usage: TypeAlias = Tokens
# By the npm package's keys. The other counts are ours, and are left out while they are 0.
_THEIR_COUNTS = {
    "input": "input",
    "output": "output",
    "cacheCreation": "cache_write",
    "cacheRead": "cache_read",
}
_COUNTS = _THEIR_COUNTS | {"cacheCreation1h": "cache_write_1h", "reasoning": "reasoning"}
_NOT_IN_JSON = {"in_json": False}


@dataclass(frozen=True, slots=True)
class Message:
    type: ClassVar[str] = "message"
    text: str
    id: str | None = None
    parts: Sequence[Part] = ()  # images and files
    version: int = 1  # higher if a message with this id was answered before


@dataclass(frozen=True, slots=True)
class Text:
    type: ClassVar[str] = "text"
    text: str
    # The round's deltas, and how many came before this one. Joining them for every event would
    # make a turn quadratic.
    _earlier: tuple[Sequence[str], int] = field(default=((), 0), repr=False, compare=False)

    @property
    def snapshot(self) -> str:
        """This round's text so far."""
        deltas, count = self._earlier
        return "".join(deltas[:count]) + self.text


@dataclass(frozen=True, slots=True)
class Thinking:
    type: ClassVar[str] = "thinking"
    text: str


@dataclass(frozen=True, slots=True)
class Round:
    """A reply that passed the audit."""

    type: ClassVar[str] = "round"
    parts: Sequence[Part]
    outcome: Outcome
    thinking: str = ""
    native: Native | None = None
    sources: Sequence[Citation] = ()


@dataclass(frozen=True, slots=True)
class Source:
    """One of the sources of the round before it."""

    type: ClassVar[str] = "source"
    url: str | None = None
    title: str | None = None
    quote: str | None = None
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True, slots=True)
class Discard:
    """The round's text and thinking so far are withdrawn, because it broke."""

    type: ClassVar[str] = "discard"


@dataclass(frozen=True, slots=True)
class ToolUse:
    type: ClassVar[str] = "tool_use"
    id: str
    name: str
    input: dict[str, Any]
    via: str | None = None  # the id of a call of another agent, which made this one
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class ToolResult:
    type: ClassVar[str] = "tool_result"
    id: str
    name: str
    output: str
    is_error: bool = False
    files: Sequence[Attachment] = ()
    status: Status | None = None  # if it is not given, `done` or `failed`
    # When it began and ended, in Unix nanoseconds, if it ran to its end in this process.
    times: tuple[int, int] | None = field(default=None, compare=False, metadata=_NOT_IN_JSON)

    def __post_init__(self) -> None:
        if self.status is None:
            object.__setattr__(self, "status", "failed" if self.is_error else "done")


def use_of(call: ToolUsePart) -> ToolUse:
    via, read_only = call.get("via"), call.get("readOnly", False)
    return ToolUse(call["id"], call["name"], call["input"], via, read_only)


def call_part(use: ToolUse) -> ToolUsePart:
    call = ToolUsePart(type="tool_use", id=use.id, name=use.name, input=use.input)
    if use.via:
        call["via"] = use.via
    if use.read_only:
        call["readOnly"] = True
    return call


def no_result(use: ToolUse, status: Status, words: str) -> ToolResult:
    """For a call that gave none of its own."""
    return ToolResult(use.id, use.name, words, status != "waiting", (), status)


def result_part(event: ToolResult) -> ToolResultPart:
    result = ToolResultPart(
        type="tool_result", toolUseId=event.id, name=event.name, content=event.output
    )
    if event.is_error:
        result["isError"] = True
    if event.files:
        result["files"] = list(event.files)
    if event.status:
        result["status"] = event.status
    return result


def result_of(part: ToolResultPart) -> ToolResult:
    is_error, files = part.get("isError", False), part.get("files", ())
    status = with_status(part)["status"]
    return ToolResult(part["toolUseId"], part["name"], part["content"], is_error, files, status)


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    type: ClassVar[str] = "approval_request"
    id: str  # the tool call's
    name: str
    input: dict[str, Any]
    approvers: Mapping[str, Any] | None = None  # the tool's


@dataclass(frozen=True, slots=True)
class Approval:
    type: ClassVar[str] = "approval"
    id: str
    approved: bool
    reason: str = ""
    by: str | None = None
    input: dict[str, Any] | None = None  # to run in place of the model's
    withdrawn: bool = False  # by the user, who was not the one to decide


@dataclass(frozen=True, slots=True)
class Delegation:
    """The agent or workflow that this call began waits for an approval, with this state."""

    type: ClassVar[str] = "delegation"
    id: str
    session: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Carry:
    """What a turn that waits needs again when it goes on."""

    type: ClassVar[str] = "carry"
    tokens: int = 0  # that count against its cap
    sealed: str = ""  # the values of obscured fields, encrypted


@dataclass(frozen=True, slots=True)
class Remember:
    """The session's whole `memory`, from now on."""

    type: ClassVar[str] = "remember"
    memory: Memory


@dataclass(frozen=True, slots=True)
class Surface:
    type: ClassVar[str] = "surface"
    surface_id: str
    line: str
    call_id: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Step:
    type: ClassVar[str] = "step"
    workflow: str
    step: str
    data: Any = None


@dataclass(frozen=True, slots=True)
class Progress:
    type: ClassVar[str] = "progress"
    stage: Stage


@dataclass(frozen=True, slots=True)
class Rewind:
    """The history is cut back to before this message, for an edit or a regeneration."""

    type: ClassVar[str] = "rewind"
    message_id: str


@dataclass(frozen=True, slots=True)
class Switch:
    """The history is now the path that ends in this branch."""

    type: ClassVar[str] = "switch"
    branch: str


@dataclass(frozen=True, slots=True)
class EarlierCalls:
    """Calls that ran on another branch, and their results. They are not to be run again."""

    type: ClassVar[str] = "earlier_calls"
    calls: list[ToolUsePart]
    results: list[ToolResultPart]
    surfaces: Sequence[SurfaceLine] = ()


@dataclass(frozen=True, slots=True)
class Done:
    type: ClassVar[str] = "done"
    text: str  # the last round's
    usage: Usage
    stop_reason: str
    outcome: Outcome | None = None  # None only in an event from elsewhere
    output: Any = None  # the typed result that was asked for, as JSON data
    left_out: LeftOut | None = None


@dataclass(frozen=True, slots=True)
class Error:
    type: ClassVar[str] = "error"
    message: str
    outcome: Outcome | None = None
    _cause: Exception | None = field(default=None, repr=False, compare=False)
    stopped: bool = field(default=False, compare=False)  # the session's last exchange was


Event: TypeAlias = (
    Message | Text | Thinking | Round | Discard | ToolUse | ToolResult | ApprovalRequest | Approval
    | Surface | Step | Progress | Rewind | Done | Error | Source | Delegation | Remember
    | Switch | EarlierCalls | Carry
)  # fmt: skip
_BY_TYPE: dict[str, type[Event]] = {kind.type: kind for kind in get_args(Event)}


def to_json(event: Event, *, snapshot: bool = True) -> dict[str, Any]:
    """`snapshot` makes a wire quadratic. Only the npm package's `reduce` needs it."""
    data: dict[str, Any] = {"type": event.type}
    for name, key, default in _keys(cast(type, type(event))):
        if (value := getattr(event, name)) != default:
            data[key] = str(value) if isinstance(value, Outcome) else value
            if isinstance(value, tuple):
                data[key] = list(value)
    match event:
        case Text() if snapshot:
            return data | {"snapshot": event.snapshot}
        case Message():
            return data | {"role": "user"}
        case Done(usage=usage):
            counts = {key: getattr(usage, name) for key, name in _COUNTS.items()}
            return data | {"usage": {k: n for k, n in counts.items() if n or k in _THEIR_COUNTS}}
        case Error():
            data["error"] = {"message": data.pop("message")}
    return data


def from_json(data: Mapping[str, Any]) -> Event | None:
    """None for a type or a stage that this version does not know: a reader should pass it over."""
    if not isinstance(data, Mapping):
        raise HarnessError(f"an event must be a JSON object, not {type(data).__name__}")
    kind = _BY_TYPE.get(str(data.get("type")))
    if kind is None or (kind is Progress and data.get("stage") not in STAGES):
        return None
    given = {name: data[key] for name, key, _ in _keys(cast(type, kind)) if key in data}
    if isinstance(usage := given.get("usage"), Mapping):
        given["usage"] = {name: usage.get(key) or 0 for key, name in _COUNTS.items()}
    if kind is Error:
        error = data.get("error")
        given["message"] = error.get("message", "") if isinstance(error, Mapping) else error or ""
    try:
        checked = {
            name: msgspec.convert(value, _checked_as(kind, name)) for name, value in given.items()
        }
        check_parts(checked.get("parts", ()), f"a {kind.type} event's parts")
        check_parts(checked.get("files", ()), f"a {kind.type} event's files", ("image", "file"))
        check_parts(checked.get("results", ()), f"a {kind.type} event's results", ("tool_result",))
        for name in checked.keys() & {"files", "sources", "parts" if kind is Message else ""}:
            checked[name] = tuple(checked[name])
        if kind is Text and isinstance(snapshot := data.get("snapshot"), str):
            checked["_earlier"] = [snapshot.removesuffix(checked.get("text", ""))], 1
        return kind(**checked)
    except (msgspec.ValidationError, TypeError) as error:
        raise HarnessError(f"not a valid {kind.type} event: {error}") from None


@cache
def _keys(kind: type) -> list[tuple[str, str, Any]]:
    """Each public field's name, its key in JSON, and the default that is left out."""
    return [
        (f.name, re.sub(r"_(.)", lambda found: found[1].upper(), f.name), f.default)
        for f in fields(kind)
        if not f.name.startswith("_") and f.metadata != _NOT_IN_JSON
    ]


def _checked_as(kind: type[Event], name: str) -> Any:
    # msgspec can't tell apart a union of TypedDicts.
    return list[Any] if name in ("parts", "files", "results") else kind.__annotations__[name]
