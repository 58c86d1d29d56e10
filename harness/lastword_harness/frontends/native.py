"""Lastword's own protocol: the harness's events, one to an SSE event, each with an id."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import pydantic

from lastword_harness import events
from lastword_harness.content.messages import Part, SessionMessage, parts_of
from lastword_harness.content.statuses import with_status
from lastword_harness.frontends.base import (
    Action,
    ChatRequest,
    ClosedWire,
    Encoder,
    Id,
    Items,
    Note,
    Resume,
    RunWorkflow,
    Send,
    SessionId,
    StaleRequestError,
    StreamStart,
    Upload,
    dump,
    in_field,
)
from lastword_harness.frontends.exchanges import again, shown_messages
from lastword_harness.sessions.obscured import framed
from lastword_harness.sessions.session import Pending, Session

_ASKS = ("message", "clientMessage", "approval", "toolResult", "regenerate", "workflow")
# With its session went the knowledge of which fields are obscured.
_FORM_IS_GONE = "the server has no such conversation, so it can't take its form. Begin a new chat"
# A delegate's conversation and a session's memory are for the model. Their ids are skipped.
INTERNAL_EVENTS = (events.Delegation, events.Remember, events.Carry)


class Ruling(ClosedWire):
    approved: bool
    reason: str = pydantic.Field("", description="For a denial. The model is told of it.")
    input: dict[str, Any] | None = pydantic.Field(None, description="Replaces the call's, whole.")

    @pydantic.model_validator(mode="after")
    def _corrects_what_runs(self) -> Self:
        if self.input is not None and not self.approved:
            raise ValueError("only an approval can have an input")
        return self


class Decision(Ruling):
    id: Id


class BrowserResult(ClosedWire):
    id: Id
    output: Any
    is_error: bool = False


class NamedFile(ClosedWire):
    url: str
    name: str | None = None
    media_type: str | None = None


_OR_ITS_URL = pydantic.BeforeValidator(
    lambda given: {"url": given} if isinstance(given, str) else given, NamedFile | str
)


def _one_or_more(kind: Any) -> pydantic.BeforeValidator:
    """A union would report a mistake in a list as "this is no object"."""
    return pydantic.BeforeValidator(
        lambda given: given if isinstance(given, list | None) else [given], kind | list[kind] | None
    )


class NativeRequest(ChatRequest, ClosedWire):
    """Exactly one of message, clientMessage, approval, toolResult, regenerate and workflow."""

    frontend = "events"
    resumes_by_id = True
    stops_by_leaving = False

    session_id: SessionId | None = None
    message: str | None = None
    images: Items[str] = []
    files: Items[Annotated[NamedFile, _OR_ITS_URL]] = []
    message_id: Id | None = None
    replaces: Id | None = None
    client_message: dict[str, Any] | None = None
    approval: Annotated[Items[Decision] | None, _one_or_more(Decision)] = None
    tool_result: Annotated[Items[BrowserResult] | None, _one_or_more(BrowserResult)] = None
    regenerate: bool | None = None
    workflow: str | None = None
    input: Any = None
    stream: bool = True
    snapshots: bool = False
    last_event_id: int | None = pydantic.Field(None, ge=0)

    @pydantic.model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        asked = [self.message, self.client_message, self.approval, self.tool_result, self.workflow]
        if sum(ask is not None for ask in asked) + bool(self.regenerate) != 1:
            raise ValueError(f"expected exactly one of {', '.join(_ASKS)}")
        return self

    @pydantic.model_validator(mode="after")
    def _has_nothing_without_effect(self) -> Self:
        is_message, is_workflow = self.message is not None, self.workflow is not None
        if (self.files or self.images) and not is_message:
            raise ValueError("files and images need a message, which may be empty")
        if self.message_id and not (is_message or is_workflow or self.client_message is not None):
            raise ValueError("messageId needs a message, a clientMessage or a workflow")
        if self.replaces and not (is_message or self.regenerate):
            raise ValueError("replaces needs a message, or regenerate")
        if self.input is not None and not is_workflow:
            raise ValueError("input needs a workflow")
        return self

    @classmethod
    def recognises(cls, body: Mapping[str, Any]) -> bool:
        return any(key in body for key in _ASKS)

    @property
    def session(self) -> str | None:
        return self.session_id

    @property
    def streams(self) -> bool:
        return self.stream

    @property
    def heard_until(self) -> int | None:
        return self.last_event_id

    def action(self, session: Session, runs_in_browser: frozenset[str]) -> Action:
        if self.message is not None:
            return Send(
                text=self.message,
                files=[
                    *(Upload(url, is_image=True) for url in self.images),
                    *(Upload(file.url, file.name, file.media_type) for file in self.files),
                ],
                message_id=self.message_id,
                replaces=self.replaces,
            )
        if self.client_message is not None:
            with in_field("clientMessage"):
                text, secrets = framed([self.client_message], session)
                if not text:
                    return None
                if self.session and self.client_message.get("context") and not session["messages"]:
                    raise StaleRequestError(_FORM_IS_GONE)
            return Send(text=text, message_id=self.message_id, secrets=secrets)
        if self.workflow is not None:
            return RunWorkflow(self.workflow, self.input, self.message_id)
        if self.regenerate:
            return again(session, self.replaces)
        return Resume(
            approvals={d.id: d.approved or d.reason or False for d in self.approval or ()},
            results={
                r.id: Exception(r.output) if r.is_error else r.output
                for r in self.tool_result or ()
            },
            inputs={d.id: d.input for d in self.approval or () if d.input is not None},
        )

    def encoder(self, view: StreamStart) -> Encoder:
        return NativeEncoder(self.snapshots, view.names_deciders)

    @classmethod
    def replay_encoder(cls, view: StreamStart, query: Mapping[str, str]) -> Encoder:
        return NativeEncoder(query.get("snapshots") == "true", view.names_deciders)

    @classmethod
    def history(cls, view: StreamStart, notes: Sequence[Note]) -> list[Any]:
        return list(conversation(view, notes)["messages"])


class NativeEncoder(Encoder):
    def __init__(self, snapshots: bool, names_deciders: bool) -> None:
        self._names_deciders = names_deciders
        self._snapshots = snapshots
        self._draft = ""

    def encode(self, id: int, event: events.Event) -> bytes:
        if isinstance(event, INTERNAL_EVENTS):
            return b""
        data = public_event(event, self._names_deciders)
        if self._snapshots and isinstance(event, events.Text):
            # An empty delta withdraws the draft.
            data["snapshot"] = self._draft = event.text and self._draft + event.text
        elif isinstance(event, events.Round | events.Discard):
            self._draft = ""
        return b"id: %d\ndata: %s\n\n" % (id, dump(data))


def public_event(event: events.Event, names_deciders: bool) -> dict[str, Any]:
    """Which claims an approver needs is the operator's business."""
    data = events.to_json(event, snapshot=False)
    data.pop("native", None)
    if not names_deciders:
        data.pop("by", None)
    if isinstance(event, events.EarlierCalls):
        data["results"] = [_public_result(result, names_deciders) for result in event.results]
    return data | {"reserved": True} if data.pop("approvers", None) else data


def conversation(view: StreamStart, notes: Sequence[Note]) -> dict[str, Any]:
    """The `messages`, `notes`, `pending` and `deferred` of a session, as a client reads them."""
    session = view.session
    messages: list[dict[str, Any]] = []
    shown: list[Note] = []
    places: list[int] = []  # by stored position

    def note_surfaces(message: SessionMessage) -> None:
        lines = message.get("surfaces", ())
        shown.extend(Note(len(messages), {"type": "surface", **line}) for line in lines)

    for at, message in shown_messages(session):
        places += [len(messages)] * (at + 1 - len(places))
        note_surfaces(message)
        messages.append(_public(message, view))
    rounds: dict[str, Any] = {}
    if pending := session.get("pending"):
        note_surfaces(pending["message"])
        rounds["pending"] = _public_round(pending, view)
    if deferred := session.get("deferred"):
        rounds["deferred"] = [_public_round(round, view) for round in deferred]
    moved = (Note(places[at] if at < len(places) else len(messages), e) for at, e in notes)
    in_order = sorted([*moved, *shown], key=lambda note: note.position)
    return {"messages": messages, "notes": [note._asdict() for note in in_order], **rounds}


def _public(message: SessionMessage, view: StreamStart) -> dict[str, Any]:
    """Signatures and encrypted reasoning are between the server and its provider."""
    shown = {key: value for key, value in message.items() if key not in ("native", "surfaces")}
    if message["role"] == "tool":
        shown["content"] = [_public_result(p, view.names_deciders) for p in parts_of(message)]
    return shown


def _public_result(part: Part, names_deciders: bool) -> dict[str, Any]:
    shown = dict(with_status(part) if part["type"] == "tool_result" else part)
    if not names_deciders:
        shown.pop("decidedBy", None)
    return shown


def _public_round(round: Pending, view: StreamStart) -> dict[str, Any]:
    shown = {
        "message": _public(round["message"], view),
        "results": [_public_result(result, view.names_deciders) for result in round["results"]],
        "approvals": round["approvals"],
    }
    people = {
        "reserved": list(round.get("approvers", ())),
        "decidedBy": view.names_deciders and round.get("decidedBy"),
    }
    return shown | {key: value for key, value in people.items() if value}
