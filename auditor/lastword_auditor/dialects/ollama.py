"""Ollama's own `/api/chat` and `/api/generate`. The last word is a line with `done: true`."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from lastword_auditor.dialects.base import CALL, CONTENT, FILLER, Dialect, Kind, Tracker, Wire
from lastword_auditor.dialects.stream_errors import FlatError
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.report import Outcome
from lastword_auditor.requests import RequestInfo, count_of, has_objects, repeats_by, request_fields
from lastword_auditor.unknowns import is_unknown
from lastword_auditor.values import dig, model_name, text_of

_NO_PROMPT = ("load", "unload")  # the request only moved the model into memory, or out of it
_SAYS = re.compile(rb'\s*(?:"[^"]|\[\s*\{)')  # text, or messages


class OllamaMessage(Wire):
    content: Any = None
    thinking: Any = None
    images: Any = None
    tool_calls: list[Any] | None = None


class Line(Wire):
    done: bool | None = None
    done_reason: str | None = None
    model: Any = None
    message: OllamaMessage | None = None
    response: Any = None  # the text of `/api/generate`
    thinking: Any = None
    image: Any = None
    prompt_eval_count: Any = None
    eval_count: Any = None
    error: Any = None

    @property
    def is_ollamas(self) -> bool:
        """Many a home-made format has `done` too."""
        return not (self.model is None and self.message is None and self.response is None)


_NO_MESSAGE = OllamaMessage()


class OllamaTracker(Tracker[Line]):
    decoder = msgspec.json.Decoder(Line)
    usage_paths = MappingProxyType({"input_tokens": (("in",),), "output_tokens": (("out",),)})
    known_types = frozenset({"function"})

    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        self._text = self.new_text()

    def take(self, event: Line, name: str) -> Kind:
        findings = self.findings
        if event.error:
            return self.take_error(event.error)
        if event.done is None or not (self.recognised or event.is_ollamas):
            return self.take_other()
        findings.count("done" if event.done else "delta")
        self.recognised = True
        if self.ending is not None:
            code = "duplicate_terminal" if event.done else "event_after_terminal"
            findings.error(code, "it came after done")
        if self.model is None:
            self.note_model(event.model)
        kind = self._take_content(event, event.message or _NO_MESSAGE)
        return self._end(event) if event.done else kind

    def _take_content(self, line: Line, message: OllamaMessage) -> Kind:
        words = message.content or line.response
        if self.pieces is not None:
            self._tell_line(words, message.thinking or line.thinking, message.tool_calls or [])
        kind = self.say(self._text, text_of(words)) if words else FILLER
        for call in message.tool_calls or ():
            self._take_call(call)
        if message.tool_calls or message.images or line.image:
            self.answered = True
            return CALL if message.tool_calls else CONTENT
        return kind if kind is CONTENT else self.think(message.thinking or line.thinking)

    def _tell_line(self, words: Any, thought: Any, calls: list[Any]) -> None:
        if thought:
            self.tell("reasoning", "delta", ("message",), thought)
        if words:
            self.tell("text", "delta", ("message",), words)
        for at, call in enumerate(calls):
            unit, function = ("line", self.findings.event_count, "call", at), dig(call, "function")
            name, arguments = dig(function, "name"), dig(function, "arguments")
            self.tell("call", "start", unit, arguments, call_id=dig(call, "id"), name=name)

    def _take_call(self, call: Any) -> None:
        self.calls_a_tool, function = True, dig(call, "function")
        self.findings.lacks_proof = is_unknown(dig(call, "type"), self.known_types)
        if not dig(function, "name"):
            self.findings.error("delta_without_start", "a tool call was never given a name")
        self.arguments.check(("a tool call",), bytearray(), dig(function, "arguments"))
        self.findings.lacks_proof = False

    def _end(self, line: Line) -> Kind:
        self.note_usage({"in": line.prompt_eval_count, "out": line.eval_count})
        self._text.read()
        reason = line.done_reason
        if reason in _NO_PROMPT:
            said, self.answered = Outcome.COMPLETED, self.answered or self.request.asks_nothing
        elif reason and self.is_reason(reason):
            said = self.meaning(reason)
        else:  # as before the spring of 2024
            said = Outcome.COMPLETED
        self.stop_reason = self.stop_reason or self.name_of_reason(reason)
        return self.end(self.with_calls(said))


class _OllamaRequest(Wire):
    model: Any = None
    stream: Any = None
    options: Any = None
    format: Any = None
    messages: msgspec.Raw = msgspec.Raw()
    prompt: msgspec.Raw = msgspec.Raw()
    system: msgspec.Raw = msgspec.Raw()
    tools: msgspec.Raw = msgspec.Raw()
    # What chat frontends send to an `/api/chat` of their own, such as Lastword's.
    provider: Any = None
    trigger: Any = None
    thread_id: Any = msgspec.field(default=None, name="threadId")
    message: msgspec.Raw = msgspec.Raw()


class Ollama(Dialect):
    name = "ollama"
    provider = "ollama"
    tracker = OllamaTracker
    request_shape = _OllamaRequest
    stream_error = FlatError()
    own_client = b"ollama"
    root = "api"
    implies = ("openai-chat", "openai-responses", "openai-completions", "anthropic-messages")

    def info_from(self, fields: _OllamaRequest) -> RequestInfo:
        return RequestInfo(
            model_name(fields.model),
            fields.stream is not False,
            choices=1,
            token_limit=count_of(dig(fields.options, "num_predict")),
            offers_tools=has_objects(fields.tools),
            resumes=False,
            is_form_known=isinstance(fields.stream, bool | None),
            asks_for_json=fields.format == "json" or isinstance(fields.format, dict),
            is_repeatable=repeats_by(fields.options),
            asks_nothing=not any(map(_SAYS.match, (fields.messages, fields.prompt, fields.system))),
        )

    def fits(self, body: bytes, model: str | None) -> bool:
        fields = request_fields(body, _OllamaRequest) or _OllamaRequest()
        return bool(model) and not (
            fields.provider or fields.trigger or fields.thread_id or fields.message
        )

    def recognises(self, event: Mapping[str, Any]) -> bool:
        return "done" in event and ("message" in event or "response" in event)

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": message}
