"""What `useChat` posts. Of its history, only the last message and the others' ids are read."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Literal

import pydantic

from lastword_harness.client_messages import should_run_turn
from lastword_harness.errors import HarnessError
from lastword_harness.frontends.ai_sdk.history import ui_messages
from lastword_harness.frontends.ai_sdk.stream import AiSdkEncoder
from lastword_harness.frontends.base import (
    MAX_TOOLS,
    Action,
    ChatRequest,
    Encoder,
    Items,
    Note,
    PageTool,
    Resume,
    Send,
    SessionId,
    SessionView,
    StaleRequestError,
    Upload,
    Wire,
    page_tools,
)
from lastword_harness.frontends.exchanges import again, awaited, check_id, position_of, send
from lastword_harness.obscured import Secrets, framed
from lastword_harness.session import Session
from lastword_harness.tools.base import Tool

CLIENT_MESSAGE = "data-clientMessage"


class UiApproval(Wire):
    approved: bool | None = None
    reason: str | None = None


class UiPart(Wire):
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


class UiMessage(Wire):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: Items[UiPart]


class UiTool(PageTool):
    name: str = ""  # it is the key


class UiTools(Wire):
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
    metadata: Any = None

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

    def action(self, session: Session, runs_in_browser: frozenset[str]) -> Action:
        last = self._last()
        if last is not None and last.role == "user":
            return self._send(last, session)
        if self.trigger.startswith("regenerate"):
            return again(session, self.message_id)
        if last is None:
            raise HarnessError("messages: expected a user's message")
        if answers := awaited(_answers(last), session, runs_in_browser):
            return answers
        # An empty reply would do too, but `sendAutomaticallyWhen` would then ask for ever.
        raise StaleRequestError("the last message has no approval or result that a call waits for")

    def encoder(self, view: SessionView) -> Encoder:
        last = self._last()
        parts = last.parts if last else []
        waiting = (p.tool_call_id for p in parts if not p.state.startswith("output-"))
        return AiSdkEncoder(view, waiting, is_assistant_ui=self._is_assistant_ui)

    @classmethod
    def replay_encoder(cls, view: SessionView, query: Mapping[str, str]) -> Encoder:
        return AiSdkEncoder(view, replays=True)

    @classmethod
    def history(cls, view: SessionView, notes: Sequence[Note]) -> list[Any]:
        return list(ui_messages(view, notes))

    def _instructions(self) -> list[str]:
        return [p.text for m in self.messages if m.role == "system" for p in m.parts if p.text]

    @property
    def _is_assistant_ui(self) -> bool:
        """Its `tools` have schemas. Another page's may be switches, such as `{search: true}`."""
        return isinstance(self.tools, dict) and all(
            isinstance(tool, dict) and "parameters" in tool
            for tool in islice(self.tools.values(), MAX_TOOLS)
        )

    @property
    def _shows_all(self) -> bool:
        """assistant-ui's own body has the whole history. One that a page rewrote may not."""
        is_stock = {"trigger", "metadata"} <= self.model_fields_set and self.message is None
        return is_stock and self._is_assistant_ui

    def _last(self) -> UiMessage | None:
        """An approval in an earlier message names that message, and the reply goes into it."""
        given = [self.message] if self.message else self.messages
        said = [message for message in given if message.role != "system"]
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
        told, secrets = _framed(happened, session, where)
        if happened and not (told or typed or files):
            return None
        text = "\n\n".join([*typed, *told])
        said = Send(text=text, files=files, message_id=message.id, secrets=secrets)
        return send(said, session, [earlier.id for earlier in self.messages[:at]], self._shows_all)


def _framed(happened: Sequence[Any], session: Session, where: str) -> tuple[list[str], Secrets]:
    secrets: dict[str, Any] = {}
    try:
        return [
            framed(each, session, secrets) for each in filter(should_run_turn, happened)
        ], secrets
    except HarnessError as error:
        raise HarnessError(f"{where}.parts: {CLIENT_MESSAGE}: {error}") from None


def _answers(message: UiMessage) -> Resume:
    approvals: dict[str, bool | str] = {}
    results: dict[str, Any] = {}
    for part in message.parts:
        id, approval = part.tool_call_id, part.approval
        if part.state == "approval-responded" and approval and approval.approved is not None:
            approvals[id] = approval.approved or approval.reason or False
        elif part.state == "output-available":
            results[id] = part.output
        elif part.state == "output-error":
            results[id] = Exception(part.error_text or "The tool failed.")
    return Resume(approvals=approvals, results=results)
