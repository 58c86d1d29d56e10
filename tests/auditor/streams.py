"""Small replies in every dialect, and one way to judge them however they arrive."""

import json
from dataclasses import dataclass
from typing import Any

from lastword_auditor import StreamAuditor

DONE = b"data: [DONE]\n\n"
ARGUMENTS = '{"city": "Oslo"}'
CUT_ARGUMENTS = '{"city": "Os'
TEXT = 'Hei "på"\u2028\\ deg }'


def frame(event):
    """An event in SSE. Bytes are taken as they are."""
    if isinstance(event, bytes):
        return event
    name = event.get("type") if isinstance(event, dict) else None
    head = f"event: {name}\n" if isinstance(name, str) else ""
    data = json.dumps(event, ensure_ascii=False)
    return f"{head}data: {data}\n\n".encode(errors="backslashreplace")


def sse(events):
    return b"".join(map(frame, events))


def fed(dialect, chunks, cause="iterator_end", status=None, **options):
    auditor = StreamAuditor(dialect.name, **options)
    for chunk in chunks:
        auditor.feed(chunk)
    return auditor.finish(cause, status=status)


def pushed(dialect, events, cause="iterator_end", status=None, **options):
    auditor = StreamAuditor(dialect.name, **options)
    for event in events:
        auditor.push(event)
    return auditor.finish(cause, status=status)


def bytewise(body):
    return (body[at : at + 1] for at in range(len(body)))


def judge(dialect, reply, **how):
    """Judge a reply whole, byte by byte and as dicts, and insist on one report.

    A list is a stream of events, a dict a reply that is not streamed, and bytes a raw body.
    """
    events = reply if isinstance(reply, list) else [reply]
    body = json.dumps(reply, indent=1).encode() if isinstance(reply, dict) else sse(events)
    report = fed(dialect, [body], **how)
    assert fed(dialect, bytewise(body), **how) == report
    if not any(isinstance(event, bytes) for event in events):
        assert pushed(dialect, events, **how) == report
    assert report.successful == (report.outcome in ("completed", "tool_use", "paused"))
    return report


def verdict(dialect, reply, **how):
    """The outcome and each code, such as "invalid duplicate_start". `?` marks a warning."""
    report = judge(dialect, reply, **how)
    marks = {"error": "", "warning": "?"}
    codes = dict.fromkeys(found.code + marks[found.severity] for found in report.diagnostics)
    return " ".join([report.outcome, *codes])


@dataclass(frozen=True)
class Words:
    stop: str
    tool: str
    limit: str
    refusal: str


class Speaker:
    """`stream` and `whole` give the same answer: text, perhaps a tool call, and a stop reason."""

    name: str
    words: Words
    error: dict[str, Any]

    def __repr__(self):
        return self.name

    def reason(self, reason, arguments):
        return reason or (self.words.stop if arguments is None else self.words.tool)


class Chat(Speaker):
    name = "openai-chat"
    words = Words("stop", "tool_calls", "length", "content_filter")

    def __init__(self):
        self.error = {"error": {"message": "Busy", "type": "server_error", "code": "overloaded"}}

    def chunk(self, finish=None, index=0, extra=None, **delta):
        choice = {"index": index, "delta": delta, "finish_reason": finish, **(extra or {})}
        return {"object": "chat.completion.chunk", "model": "m", "choices": [choice]}

    def call(self, arguments, name=None, **fields):
        function = {"name": name, "arguments": arguments}
        return self.chunk(tool_calls=[{"index": 0, **fields, "function": function}])

    def stream(self, reason=None, arguments=None, text=TEXT):
        events = [self.chunk(role="assistant", content=""), self.chunk(content=text)]
        if arguments is not None:
            events += [self.call(arguments[:3], "f", id="c1"), self.call(arguments[3:])]
        last = self.chunk(self.reason(reason, arguments))
        return [*events, last | {"usage": {"prompt_tokens": 3, "completion_tokens": 5}}]

    def whole(self, reason=None, arguments=None, text=TEXT):
        message = {"role": "assistant", "content": text}
        if arguments is not None:
            function = {"name": "f", "arguments": arguments}
            message["tool_calls"] = [{"id": "c1", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": self.reason(reason, arguments)}
        usage = {"prompt_tokens": 3, "completion_tokens": 5}
        return {"object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}


class Responses(Speaker):
    name = "openai-responses"
    words = Words("completed", "completed", "max_output_tokens", "content_filter")

    def __init__(self):
        self.error = {"type": "error", "code": "overloaded", "message": "Busy", "param": None}
        self.created = self.event("created", response={"status": "in_progress", "model": "m"})

    def event(self, name, **fields):
        return {"type": f"response.{name}", **fields}

    def end(self, name="completed", **response):
        return self.event(name, response={"status": name, "output": []} | response)

    def item(self, item, *inside, index=0):
        added = self.event("output_item.added", item=item | {"content": [], "arguments": ""})
        events = [added, *inside, self.event("output_item.done", item=item)]
        return [event | {"output_index": index} for event in events]

    def message(self, text=TEXT, index=0, kind="output_text"):
        field = "text" if kind == "output_text" else kind
        part = {"type": kind, field: text}
        return self.item(
            {"type": "message", "id": f"m{index}", "content": [part]},
            self.event("content_part.added", content_index=0, part=part | {field: ""}),
            self.event(f"{kind}.delta", content_index=0, delta=text),
            self.event(f"{kind}.done", content_index=0, **{field: text}),
            self.event("content_part.done", content_index=0, part=part),
            index=index,
        )

    def call(self, arguments=ARGUMENTS, index=0):
        return self.item(
            {"type": "function_call", "call_id": f"c{index}", "name": "f", "arguments": arguments},
            self.event("function_call_arguments.delta", delta=arguments),
            self.event("function_call_arguments.done", arguments=arguments),
            index=index,
        )

    def around(self, *events):
        return [self.created, *events, self.end()]

    def stream(self, reason=None, arguments=None, text=TEXT):
        call = [] if arguments is None else self.call(arguments, 1)
        whole = self.whole(reason, arguments, text)
        return [self.created, *self.message(text), *call, self.end(whole["status"], **whole)]

    def whole(self, reason=None, arguments=None, text=TEXT):
        items = [self.message(text)] + ([] if arguments is None else [self.call(arguments, 1)])
        completed = reason in (None, "completed")
        return {
            "object": "response",
            "model": "m",
            "status": "completed" if completed else "incomplete",
            "incomplete_details": None if completed else {"reason": reason},
            "error": None,
            "output": [events[-1]["item"] for events in items],
            "usage": {"input_tokens": 3, "output_tokens": 5},
        }


class Messages(Speaker):
    name = "anthropic-messages"
    words = Words("end_turn", "tool_use", "max_tokens", "refusal")

    def __init__(self):
        self.error = {"type": "error", "error": {"type": "overloaded", "message": "Busy"}}
        message = {"model": "m", "content": [], "usage": {"input_tokens": 3, "output_tokens": 1}}
        self.start = {"type": "message_start", "message": message}
        self.stop = {"type": "message_stop"}

    def block(self, block, *deltas, index=0):
        return [
            {"type": "content_block_start", "index": index, "content_block": block},
            *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    def text(self, text=TEXT, index=0):
        delta = {"type": "text_delta", "text": text}
        return self.block({"type": "text", "text": ""}, delta, index=index)

    def call(self, arguments=ARGUMENTS, index=0, kind="tool_use"):
        delta = {"type": "input_json_delta", "partial_json": arguments}
        return self.block({"type": kind, "id": "c1", "name": "f", "input": {}}, delta, index=index)

    def around(self, *events, reason="end_turn"):
        delta = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}}
        return [self.start, *events, {"type": "message_delta", **delta}, self.stop]

    def stream(self, reason=None, arguments=None, text=TEXT):
        call = [] if arguments is None else self.call(arguments, 1)
        return self.around(*self.text(text), *call, reason=self.reason(reason, arguments))

    def whole(self, reason=None, arguments=None, text=TEXT):
        call = [] if arguments is None else [{"type": "tool_use", "input": {"a": arguments}}]
        return {
            "type": "message",
            "model": "m",
            "content": [{"type": "text", "text": text}, *call],
            "stop_reason": self.reason(reason, arguments),
            "usage": {"input_tokens": 3, "output_tokens": 5},
        }


class Gemini(Speaker):
    name = "gemini"
    words = Words("STOP", "STOP", "MAX_TOKENS", "SAFETY")

    def __init__(self):
        self.error = {"error": {"code": 503, "message": "Busy", "status": "overloaded"}}

    def chunk(self, *parts, finish=None, index=0):
        candidate = {"index": index, "content": {"parts": list(parts)}, "finishReason": finish}
        usage = {"promptTokenCount": 3, "candidatesTokenCount": 5}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}

    def parts(self, arguments, text):
        call = {"functionCall": {"name": "f", "args": {"a": arguments}}}
        return [{"text": text}] + ([] if arguments is None else [call])

    def stream(self, reason=None, arguments=None, text=TEXT):
        last = self.chunk(finish=self.reason(reason, arguments))
        return [*map(self.chunk, self.parts(arguments, text)), last]

    def whole(self, reason=None, arguments=None, text=TEXT):
        return self.chunk(*self.parts(arguments, text), finish=self.reason(reason, arguments))


CHAT, RESPONSES, MESSAGES, GEMINI = DIALECTS = Chat(), Responses(), Messages(), Gemini()
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}


def numbered(events, first=0):
    return [event | {"sequence_number": number} for number, event in enumerate(events, first)]
