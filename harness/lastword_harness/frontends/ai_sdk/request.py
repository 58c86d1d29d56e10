"""What `useChat` posts. Of its history, only the last message and the others' ids are read."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pydantic

from lastword_harness.errors import HarnessError
from lastword_harness.frontends.ai_sdk.history import UiHistory
from lastword_harness.frontends.ai_sdk.stream import AiSdkEncoder, AiSdkPage
from lastword_harness.frontends.base import (
    MAX_TOOLS,
    Action,
    ChatRequest,
    ClientWire,
    Encoder,
    Items,
    Note,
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
    APPROVAL,
    WAITS_FOR_OTHERS,
    HistoryEntry,
    Waits,
    again,
    awaited,
    call_behind,
    check_history,
    check_id,
    position_of,
    send,
    unknown_messages,
    waits_in,
)
from lastword_harness.sessions.obscured import framed
from lastword_harness.sessions.session import Session
from lastword_harness.tools.base import Tool

CLIENT_MESSAGE = "data-clientMessage"


class UiApproval(ClientWire):
    approved: bool | None = None
    reason: str | None = None


class UiPart(ClientWire):
    type: str
    text: str = ""
    media_type: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    error_text: str | None = None
    approval: UiApproval | None = None
    data: Any = None


class UiMessage(ClientWire):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: Items[UiPart]


class UiTool(PageTool):
    name: str = ""  # it is the key


class UiTools(ClientWire):
    tools: dict[str, UiTool] = pydantic.Field(max_length=MAX_TOOLS)


class AiSdkRequest(ChatRequest):
    """The Vercel AI SDK's `useChat`, with all its `messages` or only the last `message`."""

    frontend = "ai-sdk"
    resends_history = True
    reply_headers = {"x-vercel-ai-ui-message-stream": "v1"}

    id: SessionId
    messages: Items[UiMessage] = []
    message: UiMessage | None = None
    trigger: str = "submit-message"
    message_id: str | None = None
    # assistant-ui's. Any other page may have its own use for these names.
    tools: Any = None
    system: Any = None
    call_settings: Any = None
    config: Any = None

    @classmethod
    def recognises(cls, body: Mapping[str, Any]) -> bool:
        given = body.get("messages")
        messages = [body.get("message"), *(given if isinstance(given, list) else ())]
        return "trigger" in body or any(isinstance(m, dict) and "parts" in m for m in messages)

    @property
    def session(self) -> str:
        return self.id

    @property
    def has_tools(self) -> bool:
        return bool(self.tools)

    def browser_tools(self) -> Sequence[Tool]:
        declared = UiTools.parse({"tools": self.tools or {}}).tools
        return page_tools(
            (name[:64], tool.model_copy(update={"name": name})) for name, tool in declared.items()
        )

    def context_fields(self) -> Sequence[str]:
        given = {"system": self.system, "system messages": self._instructions()}
        return [name for name in given if given[name]]

    def page_context(self) -> str:
        if not isinstance(self.system, str | None):
            raise HarnessError("system: expected a string")
        return "\n\n".join(filter(None, [self.system, *self._instructions()]))

    def ignored(self) -> Sequence[str]:
        given = {"callSettings": self.call_settings, "config": self.config}
        return [name for name in given if given[name]]

    def dropped(self, session: Session) -> Sequence[str]:
        return unknown_messages(self._said(), session)

    def action(self, session: Session, runs_in_browser: frozenset[str]) -> Action:
        check_history(self._said(), session)
        last = self._last()
        if last is not None and last.role == "user":
            return self._send(last, session)
        if self.trigger.startswith("regenerate"):
            return again(session, self.message_id)
        if last is None:
            raise HarnessError("messages: expected a user's message")
        waits = waits_in(session, runs_in_browser)
        if answers := awaited(_answers(last, waits), waits):
            return answers
        # An empty reply would do too, but `sendAutomaticallyWhen` would then ask for ever.
        raise StaleRequestError("the last message has no approval or result that a call waits for")

    def encoder(self, view: StreamStart) -> Encoder:
        last = self._last()
        states = {p.tool_call_id: p.state for p in (last.parts if last else ()) if p.tool_call_id}
        outputs = [p for m in self._given for p in m.parts if p.state.startswith("output-")]
        waiting = {part.tool_call_id for part in outputs if part.output == WAITS_FOR_OTHERS}
        ended = {part.tool_call_id for part in outputs} - waiting
        page = AiSdkPage(states=states, waiting=waiting, ended=ended)
        return AiSdkEncoder(view, page, self.is_assistant_ui)

    @classmethod
    def replay_encoder(cls, view: StreamStart, query: Mapping[str, str]) -> Encoder:
        return AiSdkEncoder(view, None, cls.is_assistant_ui)

    @classmethod
    def history(cls, view: StreamStart, notes: Sequence[Note]) -> list[Any]:
        return list(UiHistory(view, cls.is_assistant_ui).messages(notes))

    @property
    def _given(self) -> list[UiMessage]:
        return [self.message] if self.message else self.messages

    def _said(self) -> list[HistoryEntry]:
        return [
            HistoryEntry(m.id, m.role, any(part.type == "text" and part.text for part in m.parts))
            for m in self.messages
        ]

    def _instructions(self) -> list[str]:
        return [p.text for m in self.messages if m.role == "system" for p in m.parts if p.text]

    def _last(self) -> UiMessage | None:
        """An approval in an earlier message names that message, and the reply goes into it."""
        said = [message for message in self._given if message.role != "system"]
        named = [m for m in said if m.id == self.message_id and m.role == "assistant"]
        return next(reversed(named or said), None)

    def _send(self, message: UiMessage, session: Session) -> Action:
        at = 0 if self.message else position_of(message, self.messages)
        check_id(message.id, where := "message" if self.message else f"messages.{at}")
        files = [
            Upload(part.url, part.filename, part.media_type, part.media_type.startswith("image/"))
            for part in message.parts
            if part.type == "file"
        ]
        typed = [part.text for part in message.parts if part.type == "text"]
        happened = [part.data for part in message.parts if part.type == CLIENT_MESSAGE]
        with in_field(f"{where}.parts: {CLIENT_MESSAGE}"):
            told, secrets = framed(happened, session)
        if happened and not (told or typed or files):
            return None
        text = "\n\n".join([*typed, told] if told else typed)
        said = Send(text=text, files=files, message_id=message.id, secrets=secrets)
        shows_all = self.is_assistant_ui and self.message is None
        return send(said, session, [earlier.id for earlier in self.messages[:at]], shows_all)


class AssistantUiOnAiSdk(AiSdkRequest):
    """assistant-ui's AI SDK runtime. It sends all its `messages`, and gives an edit a new id."""

    frontend = "assistant-ui-ai-sdk"
    is_assistant_ui = True


def _answers(message: UiMessage, waits: Waits) -> Resume:
    waiting = waits.undecided | waits.due.keys()
    approvals: dict[str, bool | str] = {}
    results: dict[str, Any] = {}
    for part in message.parts:
        id, approval = call_behind(part.tool_call_id, waiting), part.approval
        if part.state == "approval-responded" and approval and approval.approved is not None:
            approvals[id] = approval.approved or approval.reason or False
        elif part.type == f"tool-{APPROVAL}":
            continue  # its output is ours, and no result of the call
        elif part.state == "output-available":
            results[id] = part.output
        elif part.state == "output-error":
            results[id] = Exception(part.error_text or "The tool failed.")
    return Resume(approvals=approvals, results=results)
