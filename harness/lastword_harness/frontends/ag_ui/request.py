"""AG-UI's `RunAgentInput`."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import pydantic

from lastword_harness.content.files import File
from lastword_harness.content.messages import (
    Attachment,
    SessionMessage,
    parts_of,
    text_of,
    well_formed,
)
from lastword_harness.errors import HarnessError
from lastword_harness.frontends.ag_ui.history import Thread, left_waiting, reply_id, to_hand_over
from lastword_harness.frontends.ag_ui.stream import AgUiEncoder, AgUiPage
from lastword_harness.frontends.ag_ui.surfaces import PRESSED, pressed_button
from lastword_harness.frontends.base import (
    MAX_TOOLS,
    Action,
    Aside,
    ChatRequest,
    ClientWire,
    ClosedWire,
    Encoder,
    Id,
    Items,
    Note,
    OpenWire,
    PageTool,
    Resume,
    Send,
    SessionId,
    StaleRequestError,
    StreamStart,
    Upload,
    in_field,
    page_tools,
)
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    HistoryEntry,
    again,
    awaited,
    check_history,
    check_id,
    exchanges,
    has_message,
    last_shown,
    position_of,
    send,
    unknown_messages,
    waits_in,
)
from lastword_harness.frontends.integers import restored
from lastword_harness.sessions.branches import asked_after, asked_on_path, keys_by_id
from lastword_harness.sessions.session import (
    Session,
    awaits_approval,
    create_session,
    waiting_calls,
)
from lastword_harness.tools.base import Tool
from lastword_harness.tools.results import ToolOutput, mention

SUGGEST = "copilotkitSuggest"
_SUGGESTING = {"type": "function", "function": {"name": SUGGEST}}


class ThreadSource(OpenWire):
    type: str
    value: str = ""
    mime_type: str = ""


class ThreadPart(OpenWire):
    type: str
    text: str = ""
    source: ThreadSource | None = None
    metadata: Any = None


class ThreadCall(OpenWire):
    id: str
    function: Any = None


class ThreadMessage(OpenWire):
    id: str
    role: str
    content: str | Items[ThreadPart] | dict[str, Any] | None = None
    tool_calls: Items[ThreadCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    @property
    def parts(self) -> list[ThreadPart]:
        return self.content if isinstance(self.content, list) else []

    @property
    def call_ids(self) -> list[str]:
        """Of the calls that it makes or answers."""
        return [self.tool_call_id] if self.tool_call_id else [c.id for c in self.tool_calls or ()]

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n\n".join(part.text for part in self.parts if part.type == "text")


class ContextEntry(ClientWire):
    description: str = ""
    value: str


class RunContext(ClientWire):
    context: Items[ContextEntry]


class ResumePayload(ClosedWire):
    approved: bool
    reason: str | None = None
    input: dict[str, Any] | None = None
    edited_args: dict[str, Any] | None = None  # AG-UI's own name for it

    @pydantic.model_validator(mode="after")
    def _corrects_what_runs(self) -> Self:
        if self.input is not None and self.edited_args is not None:
            raise ValueError("expected input or editedArgs, but not both")
        if self.corrected is not None and not self.approved:
            raise ValueError("only an approval can have an input")
        return self

    @property
    def corrected(self) -> dict[str, Any] | None:
        return self.edited_args if self.input is None else self.input


class ResumeEntry(ClientWire):
    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None

    def decision(self) -> ResumePayload:
        given, is_resolved = self.payload, self.status == "resolved"
        if not isinstance(given, dict):
            given = {"approved": is_resolved and given}
        with in_field("resume.payload"):
            return ResumePayload.parse(given if is_resolved else given | {"approved": False})


class AgUiRequest(ChatRequest):
    """AG-UI's `HttpAgent`. The thread is the session."""

    frontend = "ag-ui"
    resends_history = tools_by_default = True

    thread_id: SessionId
    run_id: Id
    messages: Items[ThreadMessage] = []
    tools: Items[PageTool] | None = pydantic.Field(None, max_length=MAX_TOOLS)
    resume: Items[ResumeEntry] | None = None
    context: Any = None
    state: Any = None
    forwarded_props: Any = None
    _is_abridged: bool = False

    @classmethod
    def recognises(cls, body: Mapping[str, Any]) -> bool:
        return "threadId" in body and "runId" in body

    @property
    def session(self) -> str:
        return self.thread_id

    def abridged(self) -> Self:
        copy = self.model_copy()
        copy._is_abridged = True
        return copy

    @property
    def has_tools(self) -> bool:
        return bool(self.tools)

    def browser_tools(self) -> Sequence[Tool]:
        return page_tools(enumerate(self.tools or ()))

    def context_fields(self) -> Sequence[str]:
        given = {"context": self.context, "system messages": self._instructions()}
        return [name for name in given if given[name]]

    def page_context(self) -> str:
        entries = RunContext.parse({"context": self.context or []}).context
        said = (": ".join(filter(None, (entry.description, entry.value))) for entry in entries)
        return "\n\n".join([*said, *self._instructions()])

    def ignored(self) -> Sequence[str]:
        read = ("a2uiAction", "toolChoice") if self._wants_suggestions else ("a2uiAction",)
        props = [f"forwardedProps.{name}" for name in self._props if name not in read]
        return ["state", *props] if self.state else props

    def dropped(self, session: Session) -> Sequence[str]:
        if self._wants_suggestions:
            return ()
        said = self._said()
        asks = said and said[-1].role == "user" and not has_message(session, said[-1].id)
        return [*(["resume"] if asks and self._decides else ()), *unknown_messages(said, session)]

    def aside(self) -> Aside | None:
        """CopilotKit asks for suggestions in a thread of their own, with a copy of the history."""
        if not self._wants_suggestions:
            return None
        said = [m for m in self.messages if m.role in ("user", "assistant") and m.text.strip()]
        if not (said and said[-1].role == "user"):
            raise HarnessError("messages: a request for suggestions must end in a user's message")
        check_id(said[-1].id, f"messages.{position_of(said[-1], self.messages)}")
        session = create_session(self.thread_id)
        session["messages"] += (
            SessionMessage(
                role="user" if m.role == "user" else "assistant", content=well_formed(m.text)
            )
            for m in said[:-1]
        )
        return Aside(session, Send(text=said[-1].text, message_id=said[-1].id), SUGGEST)

    def action(self, session: Session, runs_in_browser: frozenset[str]) -> Action:
        check_history(self._said(), session)
        for entry in self.resume or ():
            entry.decision()  # a bad one is refused whatever else the run brings
        said = [m for m in self._shown() if m.role in ("user", "assistant", "tool")]
        asked = said[-1] if said and said[-1].role == "user" else None
        if pressed := self._new_press(said, session, runs_in_browser):
            if asked and asked.id not in keys_by_id(session):
                typed = self._send(asked, session)
                text = f"{typed.text}\n\n{pressed.text}".lstrip()
                return replace(typed, text=text, secrets=pressed.secrets)
            return send(pressed, session, [m.id for m in said], shows_all=False)
        # The client must cancel its interrupts before it may send anything else.
        if asked and not (self._decides and has_message(session, asked.id)):
            return self._send(asked, session)
        answers = self._answers(said, session, runs_in_browser)
        if answers is None and self._decides:
            raise StaleRequestError("resume: no call waits for this decision")
        if answers is None and not self.resume and self.is_assistant_ui:
            return _regenerate(said, session)
        return answers

    def _new_press(
        self, said: Sequence[ThreadMessage], session: Session, runs_in_browser: frozenset[str]
    ) -> Send | None:
        pressed = pressed_button(self._props, self.run_id, session)
        if pressed is None or pressed.message_id in keys_by_id(session):
            return None
        # One that joined a typed message left no id. A run that answers its turn only repeats it.
        latest = (text_of(parts_of(message)) for message in asked_on_path(session)[-1:])
        if any(text.endswith(pressed.text) for text in latest):
            answers = self._answers(said, session, runs_in_browser)
            if answers and (answers.results or self._decides):
                return None
        return pressed

    def _answers(
        self, said: Sequence[ThreadMessage], session: Session, runs_in_browser: frozenset[str]
    ) -> Resume | None:
        results = (m for m in said if m.role == "tool" and m.content != WAITS_FOR_OTHERS)
        decisions = {entry.interrupt_id: entry.decision() for entry in self.resume or ()}
        given = Resume(
            approvals={id: it.approved or it.reason or False for id, it in decisions.items()},
            inputs={
                call["id"]: restored(it.corrected, call["input"])
                for call in waiting_calls(session)
                if (it := decisions.get(call["id"])) and it.corrected is not None
            },
            results={m.tool_call_id: m for m in results if m.tool_call_id},
        )
        for call in waiting_calls(session):
            is_due = call["id"] in given.results and not awaits_approval(session, call["id"])
            if is_due and call["name"] not in runs_in_browser:
                raise StaleRequestError(f"tools: a run with a result must declare {call['name']!r}")
        answers = awaited(given, waits_in(session, runs_in_browser))
        # Only now, since the history repeats the files of all earlier results.
        return answers and replace(
            answers, results={id: _result(message) for id, message in answers.results.items()}
        )

    def encoder(self, view: StreamStart) -> Encoder:
        shown = self._shown()
        calls = {call.id for message in shown for call in message.tool_calls or ()}
        results = {m.tool_call_id: m.content for m in shown if m.role == "tool" and m.tool_call_id}
        waiting = {id for id in results if results[id] == WAITS_FOR_OTHERS}
        undecided = waits_in(view.session, view.runs_in_browser).undecided
        decided = (undecided & results.keys()) - waiting
        page = AgUiPage(
            # A snapshot must not hand back a history that has lost its images.
            messages=[] if self._is_abridged else shown,
            ids={message.id for message in shown},
            calls=calls,
            unanswered=(calls - results.keys()) | waiting | decided,
            waiting=waiting,
            decided=decided,
        )
        return AgUiEncoder(view, self.run_id, page, self.is_assistant_ui)

    @classmethod
    def replay_encoder(cls, view: StreamStart, query: Mapping[str, str]) -> Encoder:
        run_id = query.get("runId") or f"run_{secrets.token_hex(12)}"
        return AgUiEncoder(view, run_id, None, cls.is_assistant_ui)

    @classmethod
    def history(cls, view: StreamStart, notes: Sequence[Note]) -> list[Any]:
        waits = waits_in(view.session, view.runs_in_browser)
        thread = Thread(view.runs_in_browser, set(to_hand_over(waits)), set(left_waiting(waits)))
        return list(thread.messages(exchanges(view.session, notes)))

    @property
    def _props(self) -> Mapping[str, Any]:
        return self.forwarded_props if isinstance(self.forwarded_props, dict) else {}

    @property
    def _decides(self) -> bool:
        return any(entry.status == "resolved" for entry in self.resume or ())

    @property
    def _wants_suggestions(self) -> bool:
        return bool(self._props.get("toolChoice") == _SUGGESTING)

    def _instructions(self) -> list[str]:
        return [m.text for m in self.messages if m.role in ("system", "developer") and m.text]

    def _shown(self) -> list[ThreadMessage]:
        """Without the call and result by which CopilotKit's runtime tells of a button."""
        match self.messages[-2:]:
            case [ThreadMessage(tool_calls=[ThreadCall(function={"name": "log_a2ui_event"})]), _]:
                return self.messages[:-2]
        return self.messages

    def _said(self) -> list[HistoryEntry]:
        return [
            HistoryEntry(message.id, message.role, bool(message.text)) for message in self._shown()
        ]

    def _send(self, message: ThreadMessage, session: Session) -> Send:
        where = f"messages.{(at := position_of(message, self.messages))}"
        check_id(message.id, where)
        files = [_upload(part, where) for part in message.parts if part.type != "text"]
        said = Send(text=message.text, files=files, message_id=message.id)
        return send(said, session, [m.id for m in self.messages[:at]], self.is_assistant_ui)


class AssistantUiOnAgUi(AgUiRequest):
    """assistant-ui's AG-UI runtime. It sends all its `messages`, and gives an edit a new id."""

    frontend = "assistant-ui-ag-ui"
    is_assistant_ui = True


def _regenerate(said: Sequence[ThreadMessage], session: Session) -> Send | None:
    """assistant-ui drops the one reply, and sends all that came before it.

    That ends in an earlier reply of the same exchange. Or, if a button began the exchange, it ends
    in the whole of the one before.
    """
    if (key := last_shown(session, [message.id for message in said])) is None:
        return None
    if (following := asked_after(session, key) or "").startswith(PRESSED):
        rounds = next(exchange for exchange in exchanges(session) if exchange.key == key).rounds
        last = next((message.text for message in reversed(said) if message.role == "assistant"), "")
        if not rounds or last.endswith(rounds[-1].text):
            return again(session, following)
    return again(session, reply_id(key, 0))


def _result(message: ThreadMessage) -> Any:
    """The tool has run, so a part that can't be read is only named."""
    if message.error:
        return Exception(message.error)
    if all(part.type == "text" for part in message.parts):
        return message.text
    files: list[Attachment] = []
    words = [part.text if part.type == "text" else _attached(part, files) for part in message.parts]
    return ToolOutput("\n\n".join(words), files)


def _attached(part: ThreadPart, files: list[Attachment]) -> str:
    try:
        given = _upload(part, "")
        kind = given.media_type or ("image/*" if given.is_image else None)
        return mention(File(given.url, name=given.name, media_type=kind).part, files)
    except HarnessError:
        return f"[Not shown: {part.type[:20]}]"


def _upload(part: ThreadPart, where: str) -> Upload:
    source = part.source
    if not (part.type in ("image", "document") and source and source.type in ("url", "data")):
        expected = "text, or an image or a document with a url or data source"
        raise HarnessError(f"{where}.content: expected {expected}")
    url, kind = source.value, source.mime_type
    if source.type == "data":
        url = f"data:{kind};base64,{url}"
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    return Upload(url, name if isinstance(name, str) else None, kind, part.type == "image")
