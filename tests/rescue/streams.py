"""One attempt's answer as a stream in each dialect. Its ids and signatures carry its tag."""

import base64
import json
from dataclasses import dataclass

from lastword.drill.dialects.bedrock import event_frame

PROMPT_TOKENS = 10


@dataclass(frozen=True)
class Answer:
    tag: str
    thoughts: tuple = ()
    is_signed: bool = False
    words: tuple = ()
    calls: int = 0
    prompt: int = PROMPT_TOKENS

    @property
    def text(self):
        return "".join(self.words)

    @property
    def thought(self):
        return "".join(self.thoughts)

    def arguments(self, number):
        return json.dumps({"city": f"args_{self.tag}_{number}"})

    def halves(self, number):
        return self.arguments(number)[:12], self.arguments(number)[12:]

    def named(self, kind, number=0):
        return f"{kind}_{self.tag}_{number}"


def sse(events, name="type"):
    def head(event):
        return f"event: {event[name]}\n" if name in event else ""

    return [f"{head(event)}data: {json.dumps(event)}\n\n".encode() for event in events]


def chat(a):
    def chunk(delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": a.named("reply"), "object": "chat.completion.chunk", "model": "m"}
        return head | {"created": ord(a.tag), "choices": choices} | more

    events = [chunk({"role": "assistant", "content": ""})]
    for thought in a.thoughts:
        details = {"reasoning_details": [{"type": "reasoning.text", "text": thought}]}
        events.append(chunk({"reasoning": thought} | (details if a.is_signed else {})))
    if a.thoughts and a.is_signed:
        events.append(chunk({"reasoning_details": [{"signature": a.named("sig")}]}))
    events += [chunk({"content": word}) for word in a.words]
    for n in range(a.calls):
        start = {"index": n, "id": a.named("call", n), "type": "function"}
        events.append(chunk({"tool_calls": [start | {"function": {"name": "f", "arguments": ""}}]}))
        for half in a.halves(n):
            events.append(chunk({"tool_calls": [{"index": n, "function": {"arguments": half}}]}))
    events.append(chunk({}, "tool_calls" if a.calls else "stop"))
    usage = {"prompt_tokens": a.prompt, "completion_tokens": len(a.words)}
    events.append(chunk({}, choices=[], usage=usage | {"total_tokens": sum(usage.values())}))
    return [*sse(events), b"data: [DONE]\n\n"]


def completions(a):
    def chunk(text, finish=None, **more):
        choices = [{"index": 0, "text": text, "finish_reason": finish}]
        return {"id": a.named("reply"), "object": "text_completion", "choices": choices, **more}

    usage = {"prompt_tokens": a.prompt, "completion_tokens": len(a.words)}
    return [*sse([*map(chunk, a.words), chunk("", "stop", usage=usage)]), b"data: [DONE]\n\n"]


def _message_events(a):
    blocks = []
    if a.thoughts:
        deltas = [{"type": "thinking_delta", "thinking": thought} for thought in a.thoughts]
        deltas.append({"type": "signature_delta", "signature": a.named("sig")})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if a.words:
        deltas = [{"type": "text_delta", "text": word} for word in a.words]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for n in range(a.calls):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in a.halves(n)]
        start = {"type": "tool_use", "id": a.named("call", n), "name": "f", "input": {}}
        blocks.append((start, deltas))
    message = {"id": a.named("reply"), "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": a.prompt, "output_tokens": 1}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "ping"}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = {"stop_reason": "tool_use" if a.calls else "end_turn"}
    yield {
        "type": "message_delta",
        "delta": reason,
        "usage": usage | {"output_tokens": len(a.words)},
    }
    yield {"type": "message_stop"}


def messages(a):
    return sse(_message_events(a))


def bedrock_messages(a):
    wrapped = (base64.b64encode(json.dumps(event).encode()) for event in _message_events(a))
    return [event_frame("chunk", {"bytes": data.decode()}) for data in wrapped]


def responses(a):
    events, output = [], []

    def add(name, **fields):
        events.append({"type": f"response.{name}", "sequence_number": len(events), **fields})

    def item(start, end, *inner):
        at = {"output_index": len(output)}
        add("output_item.added", item=start, **at)
        for name, fields in inner:
            add(name, item_id=start["id"], **at, **fields)
        output.append(start | end)
        add("output_item.done", item=output[-1], **at)

    def parts(index, part, text, kind, deltas):
        empty, whole = {"type": kind, "text": ""}, {"type": kind, "text": "".join(deltas)}
        yield f"{part}.added", {index: 0, "part": empty}
        yield from ((f"{text}.delta", {index: 0, "delta": delta}) for delta in deltas)
        yield f"{text}.done", {index: 0, "text": whole["text"]}
        yield f"{part}.done", {index: 0, "part": whole}

    response = {"id": a.named("reply"), "object": "response", "model": "m", "output": []}
    add("created", response=response | {"status": "in_progress"})
    if a.thoughts:
        names = "summary_index", "reasoning_summary_part", "reasoning_summary_text", "summary_text"
        end = {"summary": [{"type": "summary_text", "text": a.thought}]}
        start = {"type": "reasoning", "id": a.named("rs"), "summary": []}
        item(start, end | {"encrypted_content": a.named("sig")}, *parts(*names, a.thoughts))
    if a.words:
        names = "content_index", "content_part", "output_text", "output_text"
        start = {"type": "message", "id": a.named("msg"), "role": "assistant", "content": []}
        item(start, {"content": [{"type": "output_text", "text": a.text}]}, *parts(*names, a.words))
    for n in range(a.calls):
        start = {"type": "function_call", "id": a.named("fc", n), "call_id": a.named("call", n)}
        deltas = [("function_call_arguments.delta", {"delta": half}) for half in a.halves(n)]
        whole = {"arguments": a.arguments(n)}
        done = "function_call_arguments.done", whole
        item(start | {"name": "f", "arguments": ""}, whole, *deltas, done)
    usage = {"input_tokens": a.prompt, "output_tokens": len(a.words)}
    add("completed", response=response | {"status": "completed", "output": output, "usage": usage})
    return sse(events)


def _gemini_events(a):
    parts = [{"text": thought, "thought": True} for thought in a.thoughts]
    parts += [{"text": word} for word in a.words]
    for n in range(a.calls):
        call = {"id": a.named("call", n), "name": "f", "args": json.loads(a.arguments(n))}
        parts.append({"functionCall": call})
    parts.append({"text": ""} | ({"thoughtSignature": a.named("sig")} if a.thoughts else {}))
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = "STOP"
    events = [{"candidates": [each], "responseId": a.named("reply")} for each in candidates]
    events[-1]["usageMetadata"] = {
        "promptTokenCount": a.prompt,
        "candidatesTokenCount": len(a.words),
    }
    return events


def gemini(a):
    return [event.replace(b"\n", b"\r\n") for event in sse(_gemini_events(a))]


def gemini_array(a):
    first, *rest = (json.dumps(event, indent=1).encode() for event in _gemini_events(a))
    return [b"[" + first, *(b",\r\n" + event for event in rest), b"]"]


def interactions(a):
    steps = []
    if a.thoughts:
        deltas = [
            {"type": "thought_summary", "content": {"type": "text", "text": thought}}
            for thought in a.thoughts
        ]
        signature = {"type": "thought_signature", "signature": a.named("sig")}
        steps.append(({"type": "thought"}, [*deltas, signature]))
    if a.words:
        steps.append(({"type": "model_output"}, [{"type": "text", "text": w} for w in a.words]))
    for n in range(a.calls):
        deltas = [{"type": "arguments_delta", "arguments": half} for half in a.halves(n)]
        steps.append(({"type": "function_call", "id": a.named("call", n), "name": "f"}, deltas))
    reply = {"id": a.named("reply"), "model": "m", "status": "in_progress"}
    events = [{"event_type": "interaction.created", "interaction": reply}]
    for index, (step, deltas) in enumerate(steps):
        events.append({"event_type": "step.start", "index": index, "step": step})
        events += [{"event_type": "step.delta", "index": index, "delta": d} for d in deltas]
        events.append({"event_type": "step.stop", "index": index})
    usage = {"total_input_tokens": a.prompt, "total_output_tokens": len(a.words)}
    end = {"status": "requires_action" if a.calls else "completed", "usage": usage}
    events.append({"event_type": "interaction.completed", "interaction": reply | end})
    marked = [event | {"event_id": f"e{at}"} for at, event in enumerate(events)]
    return sse(marked, "event_type")


def converse(a):
    blocks = []
    if a.thoughts:
        thoughts = [*({"text": thought} for thought in a.thoughts), {"signature": a.named("sig")}]
        blocks.append((None, [{"reasoningContent": thought} for thought in thoughts]))
    if a.words:
        blocks.append((None, [{"text": word} for word in a.words]))
    for n in range(a.calls):
        start = {"toolUse": {"toolUseId": a.named("call", n), "name": "f"}}
        blocks.append((start, [{"toolUse": {"input": half}} for half in a.halves(n)]))
    events = [("messageStart", {"role": "assistant"})]
    for index, (start, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        events += [("contentBlockStart", at | {"start": start})] if start else []
        events += [("contentBlockDelta", at | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", at))
    events.append(("messageStop", {"stopReason": "tool_use" if a.calls else "end_turn"}))
    events.append(("metadata", {"usage": {"inputTokens": a.prompt, "outputTokens": len(a.words)}}))
    return [event_frame(name, data) for name, data in events]


def ollama(a):
    said = [{"thinking": thought} for thought in a.thoughts] + [{"content": w} for w in a.words]
    for n in range(a.calls):
        function = {"name": "f", "arguments": json.loads(a.arguments(n))}
        said.append({"tool_calls": [{"id": a.named("call", n), "function": function}]})
    lines = [
        {"model": "m", "message": {"role": "assistant", "content": ""} | each, "done": False}
        for each in [*said, {}]
    ]
    counts = {"prompt_eval_count": a.prompt, "eval_count": len(a.words)}
    lines[-1] |= {"done": True, "done_reason": "stop"} | counts
    return [json.dumps(line).encode() + b"\n" for line in lines]


def cohere(a):
    def event(name, index=None, **message):
        return {"type": name, "index": index, "delta": {"message": message}}

    events = [{"type": "message-start", "id": a.named("reply")}]
    events += [event("tool-plan-delta", tool_plan=thought) for thought in a.thoughts]
    if a.words:
        events.append(event("content-start", 0, content={"type": "text", "text": ""}))
        events += [event("content-delta", 0, content={"text": word}) for word in a.words]
        events.append(event("content-end", 0))
    for n in range(a.calls):
        call = {"id": a.named("call", n), "type": "function", "function": {"name": "f"}}
        events.append(event("tool-call-start", n, tool_calls=call))
        for half in a.halves(n):
            events.append(event("tool-call-delta", n, tool_calls={"function": {"arguments": half}}))
        events.append(event("tool-call-end", n))
    usage = {"tokens": {"input_tokens": a.prompt, "output_tokens": len(a.words)}}
    end = {"finish_reason": "TOOL_CALL" if a.calls else "COMPLETE", "usage": usage}
    return sse([*events, {"type": "message-end", "delta": end}])


@dataclass(frozen=True)
class Form:
    write: object
    path: str
    history: str | None = "messages"  # None if it can't be continued
    settings: str | None = None  # the field that holds `temperature`
    media_type: bytes = b"text/event-stream"
    has_free_reasoning: bool = False

    def request(self, *, tools=False, repeatable=False, **more):
        asked = {"model": "m", "stream": True, "store": False, "anthropic_version": "v"}
        turns = [{"role": "user", "content": "Hi"}]
        asked[self.history or "messages"] = "Hi" if self.history == "prompt" else turns
        if tools:
            asked["toolConfig" if self.write is converse else "tools"] = [{"name": "f"}]
        cold = {"temperature": 0} if repeatable else {}
        return asked | ({self.settings: cold} if self.settings else cold) | more


_GEMINI, _AWS = "/v1beta/models/m:streamGenerateContent", b"application/vnd.amazon.eventstream"
FORMS = {
    "chat": Form(chat, "/v1/chat/completions", has_free_reasoning=True),
    "completions": Form(completions, "/v1/completions", "prompt"),
    "messages": Form(messages, "/v1/messages"),
    "bedrock": Form(bedrock_messages, "/model/m/invoke-with-response-stream", media_type=_AWS),
    "responses": Form(responses, "/v1/responses", "input"),
    "gemini": Form(gemini, f"{_GEMINI}?alt=sse", "contents", "generationConfig"),
    "gemini-array": Form(
        gemini_array, _GEMINI, "contents", "generationConfig", b"application/json"
    ),
    "interactions": Form(interactions, "/v1beta/interactions", None, "generation_config"),
    "converse": Form(converse, "/model/m/converse-stream", "messages", "inferenceConfig", _AWS),
    "ollama": Form(ollama, "/api/chat", "messages", "options", b"application/x-ndjson", True),
    "cohere": Form(cohere, "/v2/chat", None),
}
