"""A frontend is a codec for one kind of chat client: its request in, our events out.

The server's session is the truth. From the history that a client sends, a frontend takes only what
is the client's to say: a new user's message and its place, a decision, or the result of a tool that
it ran.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import pydantic
from pydantic.alias_generators import to_camel

from lastword_harness.content.files import File, image, named
from lastword_harness.content.messages import Attachment
from lastword_harness.errors import HarnessError
from lastword_harness.events import Event
from lastword_harness.sessions.obscured import Secrets
from lastword_harness.sessions.session import Session
from lastword_harness.support.large_json import write
from lastword_harness.tools.base import Tool, UncheckedTool

MAX_ID_LENGTH = 200
MAX_TOOLS = 256  # of a page
# For a client that can't take text back, such as version 6 of the AI SDK.
WITHDRAWN = "\n\n[This draft broke off. It is not part of the answer.]\n\n"
AS_ASCII = json.JSONEncoder(separators=(",", ":"), default=str)


def is_session_id(text: str) -> bool:
    """It must fit in a path."""
    return text.isprintable() and "/" not in text and text.strip(".") != ""


def _plain_id(text: str) -> str:
    if not is_session_id(text):
        raise ValueError("expected printable text with no /")
    return text


Item = TypeVar("Item")
Items = Annotated[list[Item], pydantic.Field(fail_fast=True)]  # only the first problem is told
Id = Annotated[str, pydantic.Field(min_length=1, max_length=MAX_ID_LENGTH)]
SessionId = Annotated[Id, pydantic.AfterValidator(_plain_id)]


class Note(NamedTuple):
    """An event that the messages alone would lose, as JSON, and how many of them came before it."""

    position: int
    event: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Upload:
    """A file as a client gave it. It is read only once its host has counted them all."""

    url: str
    name: str | None = None
    media_type: str | None = None
    is_image: bool = False  # of any type, which is left to the provider to judge

    def read(self) -> Attachment:
        if self.is_image:
            return named(image(self.url), self.name)
        return File(self.url, name=self.name, media_type=self.media_type).part


@dataclass(frozen=True, slots=True, kw_only=True)
class Send:
    text: str
    files: Sequence[Upload | Attachment] = ()  # an attachment is one that the session has
    message_id: str | None = None
    replaces: str | None = None  # the id of a user's message in the session
    branch: str | None = None  # or the key of an exchange off the path, which it follows
    secrets: Secrets = field(default_factory=dict, repr=False)  # of a surface's obscured fields


@dataclass(frozen=True, slots=True, kw_only=True)
class Resume:
    approvals: Mapping[str, bool | str] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)  # an exception is an error result
    inputs: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # corrected ones


@dataclass(frozen=True, slots=True)
class RunWorkflow:
    name: str
    input: Any
    message_id: str | None = None


@dataclass(frozen=True, slots=True)
class Aside:
    """A page's own question about a conversation, which the model answers by calling `tool`."""

    session: Session  # made from the client's history, and not kept
    question: Send
    tool: str


Action: TypeAlias = Send | Resume | RunWorkflow | None  # None: there is nothing to run


class StaleRequestError(HarnessError):
    """It is well formed, but does not fit the session as that stands now."""


class TooManyFieldsError(Exception):
    """It is no `ValueError`, so that pydantic gives up at once."""


@contextmanager
def in_field(where: str) -> Iterator[None]:
    """An error then says which part of the request it is about."""
    try:
        yield
    except HarnessError as error:
        raise type(error)(f"{where}: {error}") from None


class Encoder(ABC):
    """Writes one turn for one listener. A turn ends in exactly one `done` or `error` event."""

    def start(self) -> bytes:
        return b""

    @abstractmethod
    def encode(self, id: int, event: Event) -> bytes: ...

    def nothing(self) -> bytes:
        """What follows `start` when the request runs no turn."""
        return b""


@dataclass(frozen=True, slots=True, kw_only=True)
class StreamStart:
    """What an encoder may know as it begins."""

    session: Session  # before the turn; on a replay, before the turn's first reply
    runs_in_browser: frozenset[str] = frozenset()  # names of tools
    reset_step: bool = False  # the AI SDK's clients are all of version 7 or later
    notes: Sequence[Note] = ()  # of `session`
    names_deciders: bool = False  # only staff may learn who decided a call


class ClientWire(pydantic.BaseModel):
    """Clients add keys of their own, which are ignored."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel, strict=True, frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _count_fields(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        """Being Python, it also makes a thread that validates a long history let go of the GIL."""
        if info.context and isinstance(data, dict):
            info.context["room"] -= len(data)
            if info.context["room"] < 0:
                raise TooManyFieldsError
        return data

    @classmethod
    def parse(cls, body: Any, max_fields: float = math.inf) -> Self:
        """`max_fields` is for all the objects that are validated, and not for opaque data."""
        try:
            return cls.model_validate(body, context={"room": max_fields})
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"])) or "the body"
            is_unknown = problem["type"] == "extra_forbidden"
            why = "there is no such field" if is_unknown else problem["msg"]
            raise HarnessError(f"{where:.200}: {why.removeprefix('Value error, ')}") from None


class OpenWire(ClientWire):
    """It keeps the keys that it does not know, to hand them back or to name them as ignored."""

    model_config = pydantic.ConfigDict(extra="allow")


class ClosedWire(ClientWire):
    """The form is ours, so an unknown field is a mistake, or a condition that we would miss."""

    model_config = pydantic.ConfigDict(extra="forbid")


class PageTool(ClientWire):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


def page_tools(declared: Iterable[tuple[object, PageTool]]) -> list[Tool]:
    """Each comes with its place in the request's `tools`."""
    tools: dict[str, Tool] = {}
    for place, tool in declared:
        schema = tool.parameters or {"properties": {}}
        with in_field(f"tools.{place}"):
            if tool.name in tools:
                raise HarnessError(f"two tools are called {tool.name!r}")
            tools[tool.name] = UncheckedTool(tool.name, schema, None, description=tool.description)
    return list(tools.values())


class ChatRequest(ClientWire, ABC):
    """A client's POST. Each subclass is one frontend."""

    frontend: ClassVar[str]  # its `format`
    reply_headers: ClassVar[Mapping[str, str]] = {}
    resumes_by_id: ClassVar[bool] = False  # or else a turn is replayed from its start
    resends_history: ClassVar[bool] = False  # as `messages`, which are read from the last user's on
    stops_by_leaving: ClassVar[bool] = True  # its Stop only closes the connection
    tools_by_default: ClassVar[bool] = False  # its tools count unless the agent says otherwise
    is_assistant_ui: ClassVar[bool] = False  # which needs its own ways in any protocol

    @classmethod
    @abstractmethod
    def recognises(cls, body: Mapping[str, Any]) -> bool: ...

    @property
    @abstractmethod
    def session(self) -> str | None:
        """The session's id, unless the server is to choose one."""

    @property
    def streams(self) -> bool:
        return True

    @property
    def heard_until(self) -> int | None:
        """The last event that the client knows of, if it wants a refusal when there are more."""
        return None

    def ignored(self) -> Sequence[str]:
        """The fields that have no effect. Of a library's, only those that a page fills in."""
        return ()

    def dropped(self, session: Session) -> Sequence[str]:
        """What it says that this session neither has nor takes."""
        return ()

    def abridged(self) -> Self:
        """This request, knowing that images were left out of its history."""
        return self

    @property
    def has_tools(self) -> bool:
        return False

    def browser_tools(self) -> Sequence[Tool]:
        """Tools that this request declares, and its client runs. Their schemas are unchecked."""
        return ()

    def context_fields(self) -> Sequence[str]:
        """Where this request has something for the prompt."""
        return ()

    def page_context(self) -> str:
        """What those fields say. They are checked only now, since most agents ignore them."""
        return ""

    def aside(self) -> Aside | None:
        return None

    @abstractmethod
    def action(self, session: Session, runs_in_browser: frozenset[str]) -> Action: ...

    @abstractmethod
    def encoder(self, view: StreamStart) -> Encoder: ...

    @classmethod
    @abstractmethod
    def replay_encoder(cls, view: StreamStart, query: Mapping[str, str]) -> Encoder:
        """For a client that comes back to a turn."""

    @classmethod
    @abstractmethod
    def history(cls, view: StreamStart, notes: Sequence[Note]) -> list[Any]:
        """The session's messages in this client's own form, with nothing `native` in them."""


def sse(chunks: Iterable[Any]) -> bytes:
    return b"".join(b"data: %s\n\n" % dump(chunk) for chunk in chunks)


def dump(value: Any) -> bytes:
    """As ASCII, so that no half of a surrogate pair and no odd line break can spoil a stream."""
    return write(value, AS_ASCII)
