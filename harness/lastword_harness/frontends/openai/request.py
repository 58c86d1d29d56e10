"""A Chat Completions request. Unlike other frontends', its history is all that there is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any, Literal

import msgspec
import pydantic

from lastword_harness.content.messages import (
    Part,
    SessionMessage,
    ToolResultPart,
    ToolUsePart,
    calls_of,
    parts_of,
    results_of,
    text_part,
    well_formed,
)
from lastword_harness.errors import HarnessError
from lastword_harness.frontends.base import MAX_TOOLS, ClientWire, Items, Resume, Send, Upload
from lastword_harness.sessions.session import Pending, Session, create_session
from lastword_harness.support.large_json import excess, values_in
from lastword_harness.tools.base import Tool, UncheckedTool

MAX_ARGUMENT_VALUES = 100_000  # in all the history's calls
_INSTRUCTING = ("system", "developer")
_UNANSWERED = "messages: tools' results must answer each call of the message before, once"


class SnakeCaseWire(ClientWire):
    model_config = pydantic.ConfigDict(alias_generator=None)


class ImageUrl(SnakeCaseWire):
    url: str


class InputFile(SnakeCaseWire):
    file_data: str | None = None
    filename: str | None = None


class ContentPart(SnakeCaseWire):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None
    file: InputFile | None = None


class CalledFunction(SnakeCaseWire):
    name: str
    arguments: str | None = None


class ChatCall(SnakeCaseWire):
    id: str
    function: CalledFunction


class ChatMessage(SnakeCaseWire):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Items[ContentPart] | None = None
    tool_calls: Items[ChatCall] | None = None
    tool_call_id: str | None = None
    function_call: Any = None

    def check(self) -> None:
        """For what would otherwise be left out in silence."""
        if self.role == "function" or self.function_call:
            raise HarnessError("messages: send tool_calls and the role tool, not legacy functions")
        if self.role != "user" and any(self.uploads()):
            raise HarnessError("messages: only a user's message may have an image or a file")

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return well_formed(self.content or "")
        return well_formed("\n\n".join(filter(None, (p.text or p.refusal for p in self.content))))

    def uploads(self) -> Iterator[Upload]:
        for part in self.content if isinstance(self.content, list) else ():
            match part:
                case ContentPart(type="image_url", image_url=ImageUrl(url=url) | (str() as url)):
                    yield Upload(url, is_image=True)
                case ContentPart(type="file", file=InputFile(file_data=str(data), filename=name)):
                    yield Upload(data if data.startswith("data:") else f"data:;base64,{data}", name)
                case _ if part.type not in ("text", "refusal"):
                    expected = "text, an image_url, or a file with file_data"
                    raise HarnessError(f"messages: expected {expected}, not {part.type[:64]!r}")


class Function(SnakeCaseWire):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class FunctionTool(SnakeCaseWire):
    type: Literal["function"] = "function"
    function: Function


class NamedSchema(SnakeCaseWire):
    schema_: dict[str, Any] = pydantic.Field(default={"type": "object"}, alias="schema")


class ResponseFormat(SnakeCaseWire):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema = NamedSchema()


class StreamOptions(SnakeCaseWire):
    include_usage: bool | None = None


@dataclass(frozen=True, slots=True)
class ClientHistory:
    session: Session
    action: Send | Resume


class OpenAiRequest(SnakeCaseWire):
    """`model` is an agent's name. Sampling and limits are the agent's own."""

    model_config = pydantic.ConfigDict(extra="allow")

    model: str
    messages: Items[ChatMessage] = pydantic.Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tools: Items[FunctionTool] | None = pydantic.Field(None, max_length=MAX_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | dict[str, Any] | None = None
    response_format: ResponseFormat | None = None

    def ignored(self) -> list[str]:
        return [name for name, value in (self.model_extra or {}).items() if value is not None]

    def client_tools(self) -> list[Tool]:
        """Their schemas are unchecked."""
        functions = [tool.function for tool in self.tools or ()]
        return [
            UncheckedTool(
                f.name, f.parameters or {"properties": {}}, None, description=f.description or ""
            )
            for f in (() if self.tool_choice == "none" else functions)
        ]

    def forced_tool(self) -> str | None:
        """A tool's name, or `required`."""
        match self.tool_choice:
            case {"function": {"name": str(name)}} | ("required" as name):
                return name
            case dict():
                raise HarnessError("tool_choice: expected none, auto, required, or one function")
        return None

    def output_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        return wanted.json_schema.schema_ if wanted and wanted.type != "text" else None

    def instructions(self) -> str:
        return "\n\n".join(m.text for m in self.messages if m.role in _INSTRUCTING)

    def conversation(self, with_instructions: bool) -> ClientHistory:
        """System messages that it keeps become a user's, which is all that their sender is."""
        for message in self.messages:
            message.check()
        said = [m for m in self.messages if m.role not in _INSTRUCTING]
        if not said or said[-1].role == "assistant":
            raise HarnessError("messages: the last must be a user's, or a tool's result")
        _count_arguments(said)
        session, last = create_session(), said[-1]
        if with_instructions and (text := self.instructions()):
            session["messages"].append(SessionMessage(role="user", content=text))
        history = session["messages"]
        history += _history(said[:-1] if last.role == "user" else said)
        if last.role == "user":
            return ClientHistory(session, Send(text=last.text, files=list(last.uploads())))
        results = {r["toolUseId"]: r["content"] for r in results_of(parts_of(history.pop()))}
        session["pending"] = Pending(message=history.pop(), results=[], approvals={})
        return ClientHistory(session, Resume(results=results))


def _count_arguments(said: Sequence[ChatMessage]) -> None:
    """Before they are parsed, which is done in one step."""
    room: float = MAX_ARGUMENT_VALUES
    for call in (call for message in said for call in message.tool_calls or ()):
        if (room := room - values_in(call.function.arguments or "", room)) < 0:
            raise HarnessError(f"messages: the calls have over {MAX_ARGUMENT_VALUES} JSON values")


def _history(said: Sequence[ChatMessage]) -> list[SessionMessage]:
    history: list[SessionMessage] = []
    for role, run in groupby(said, key=lambda message: message.role):
        if role == "tool":
            history.append(_results(list(run), history[-1:]))
        else:
            history += filter(lambda message: message["content"], map(_message, run))
    for message, answer in zip_longest(history, history[1:]):
        if calls_of(parts_of(message)) and not (answer and answer["role"] == "tool"):
            raise HarnessError(_UNANSWERED)
    return history


def _message(said: ChatMessage) -> SessionMessage:
    parts: list[Part] = [text_part(said.text)] if said.text else []
    if said.role == "user":
        return SessionMessage(
            role="user", content=[*parts, *(each.read() for each in said.uploads())]
        )
    return SessionMessage(role="assistant", content=[*parts, *map(_call, said.tool_calls or ())])


def _call(call: ChatCall) -> ToolUsePart:
    try:
        given = msgspec.json.decode(well_formed(call.function.arguments or "{}"), type=dict)
    except (msgspec.DecodeError, RecursionError):
        given = None
    if given is None or excess(given, MAX_ARGUMENT_VALUES):
        raise HarnessError(f"messages: the arguments of {call.id[:64]!r} are not a JSON object")
    name = well_formed(call.function.name)
    return ToolUsePart(type="tool_use", id=well_formed(call.id), name=name, input=given)


def _results(said: Sequence[ChatMessage], before: Sequence[SessionMessage]) -> SessionMessage:
    calls = [call for message in before for call in calls_of(parts_of(message))]
    names = {call["id"]: call["name"] for call in calls}
    texts = {well_formed(message.tool_call_id or ""): message.text for message in said}
    if texts.keys() != names.keys() or not len(names) == len(calls) == len(said):
        raise HarnessError(_UNANSWERED)
    results: list[Part] = [
        ToolResultPart(type="tool_result", toolUseId=id, name=name, content=texts[id])
        for id, name in names.items()
    ]
    return SessionMessage(role="tool", content=results)
