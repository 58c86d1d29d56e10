"""OpenAI's Chat Completions, and the many servers that copy it.

Native data is one item: the fields that a server added to its message, and to each tool call.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lastword_harness.messages import Message, Part, calls_of, parts_of, results_of, text_of
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.body import arguments_text, effort, given, with_extra
from lastword_harness.models.codec import Assembled, Assembler, Codec, WireRequest
from lastword_harness.models.fragments import (
    Deltas,
    Json,
    Text,
    call_part,
    first_choice,
    in_order,
    index_of,
    mapping,
    mappings,
    settled,
    string,
    text_part,
)
from lastword_harness.models.history import history

# OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
_NEWER_LIMIT = re.compile(r"openai\.(azure\.)?com/|/(gpt-\d|o\d)[^/]*$")
_MISTRAL = re.compile(r"stral|[mp]ixtral", re.IGNORECASE)


@dataclass(slots=True)
class Call:
    id: str
    name: str = ""
    arguments: Text = field(default_factory=Text)
    parsed: Any = None  # a few servers send an object
    is_function: bool = True
    native: Json = field(default_factory=dict)


class ChatAssembler(Assembler):
    def __init__(self) -> None:
        self._text, self._thinking = Text(), Text()
        self._reasoning_content: Text | None = None
        self._details: list[Json] = []
        self._native: Json = {}
        self._calls: list[Call] = []
        self._by_id: dict[tuple[int | None, str], Call] = {}
        self._latest: dict[int | None, Call] = {}

    def take(self, event: Json) -> Deltas:
        for choice in first_choice(event.get("choices")):
            whole = choice.get("delta") is None
            delta = mapping(choice.get("message" if whole else "delta"))
            yield from self._take_reasoning(delta)
            yield from self._take_content(delta.get("content"))
            yield from self._text.show("text", delta.get("refusal"))
            legacy = {"index": 0, "function": delta.get("function_call")}
            for fragment in mappings(delta.get("tool_calls")) or [legacy]:
                yield from self._take_call(fragment, whole)

    def finish(self) -> Assembled:
        parts: list[Part] = [text_part(str(self._text))]
        extras = []
        for call in self._calls if all(call.is_function for call in self._calls) else ():
            if whole := call_part(call.id, call.name, str(call.arguments) or call.parsed):
                parts += whole
                extras.append(call.native)
        native = self._native | given(reasoning_details=settled(self._details))
        if extras and self._reasoning_content is not None:  # DeepSeek wants even an empty one
            native["reasoning_content"] = str(self._reasoning_content)
        if any(extras):
            native["tool_calls"] = extras
        return Assembled(
            parts=in_order(parts), thinking=str(self._thinking), native=[native] if native else None
        )

    def _take_content(self, content: object) -> Deltas:
        yield from self._text.show("text", content)
        for part in mappings(content):  # Mistral
            yield from self._text.show("text", part.get("text") or part.get("refusal"))
            for thought in mappings(part.get("thinking")):
                yield from self._thinking.show("thinking", thought.get("text"))

    def _take_reasoning(self, delta: Json) -> Deltas:
        if isinstance(content := delta.get("reasoning_content"), str):
            self._reasoning_content = self._reasoning_content or Text()
            self._reasoning_content.add(content)
        details = mappings(delta.get("reasoning_details"))
        for detail in details:
            self._take_detail(detail)
        for key in ("reasoning_opaque", "extra_content"):  # Copilot's signature, and Google's
            if delta.get(key):
                self._native[key] = delta[key]
        # A server that has several of these says the same in each.
        said = string(content) or string(delta.get("reasoning") or delta.get("reasoning_text"))
        said = said or "".join(string(d.get("text") or d.get("summary")) for d in details)
        yield from self._thinking.show("thinking", said)

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a block in pieces, and its signature is good only for the whole."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            string(detail.get("type"))
        )
        last = self._details[-1] if self._details else {}
        is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key is None:
            self._details.append(detail)
        elif is_same and not (last.get("signature") and detail.get(key)):
            last[key].add(detail.get(key))
            last.update({name: value for name, value in detail.items() if value and name != key})
        else:
            self._details.append({**detail, key: Text(detail.get(key))})

    def _take_call(self, fragment: Json, whole: bool) -> Deltas:
        function = mapping(fragment.get("function") or fragment.get("custom"))
        name, arguments = string(function.get("name")), function.get("arguments")
        index, call_id = index_of(fragment.get("index")), string(fragment.get("id"))
        call = None if whole else self._continued(index, call_id, name)
        if name or arguments:
            if call is None:
                self._calls.append(call := Call(call_id, is_function=not fragment.get("custom")))
                if call_id:
                    self._by_id[index, call_id] = call
            self._latest[None] = self._latest[index] = call
            call.name = call.name or name
            if not isinstance(arguments, str | None):
                call.parsed = arguments
            yield "call", call.arguments.add(arguments)
        if call is not None and fragment.get("extra_content"):
            call.native = {"extra_content": fragment["extra_content"]}

    def _continued(self, index: int | None, call_id: str, name: str) -> Call | None:
        """The auditor's rule, so that the calls that run are the calls that it passed."""
        if (index, call_id) in self._by_id:
            return self._by_id[index, call_id]
        latest = self._latest.get(index)
        if name and latest is not None and latest.name:
            return latest if not call_id and index is not None else None
        return latest


class ChatCodec(Codec):
    dialect = "openai-chat"
    assembler = ChatAssembler

    def encode(
        self, request: ModelRequest, model: str, source: str, stream: bool = True
    ) -> WireRequest:
        options, system = request.options, request.system_text
        messages = [{"role": "system", "content": system}] if system.strip() else []
        valid_id = r"[A-Za-z0-9]{9}" if _MISTRAL.search(model) else r"[!-~]{1,40}"
        for message in history(request, valid_id, alternates=True):
            messages += self._messages(message, source)
        functions = (
            {"name": t.name, **given(description=t.description), "parameters": dict(t.input_schema)}
            for t in request.tools
        )
        limit = "max_completion_tokens" if _NEWER_LIMIT.search(source) else "max_tokens"
        body = given(
            model=model,
            messages=messages,
            tools=[{"type": "function", "function": function} for function in functions],
            tool_choice=_tool_choice(options.tool_choice) if request.tools else None,
            temperature=options.temperature,
            top_p=options.top_p,
            stop=list(options.stop),
            reasoning_effort=effort(options.thinking),
            **{limit: options.max_tokens},
        )
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return WireRequest(path="/chat/completions", body=with_extra(body, options.extra))

    def _messages(self, message: Message, source: str) -> Iterator[Json]:
        parts = parts_of(message)
        if message["role"] == "user":
            yield {"role": "user", "content": _user_content(parts)}
        elif message["role"] == "tool":
            for result in results_of(parts):
                call_id = result["toolUseId"]
                yield {"role": "tool", "tool_call_id": call_id, "content": result["content"]}
        elif parts:
            native = dict((self.native_items(message, source) or [{}])[0])
            extras = iter(native.pop("tool_calls", ()))
            calls = [
                {
                    "id": call["id"],
                    "type": "function",
                    "function": {"name": call["name"], "arguments": arguments_text(call)},
                    **next(extras, {}),
                }
                for call in calls_of(parts)
            ]
            if calls and source.startswith("api.deepseek.com/"):
                native.setdefault("reasoning_content", "")  # also for another model's calls
            content = text_of(parts) or None
            yield {"role": "assistant", "content": content, **given(tool_calls=calls), **native}


def _user_content(parts: list[Part]) -> str | list[Json]:
    """Servers for text alone often take only a string."""
    if all(part["type"] == "text" for part in parts):
        return "\n\n".join(text_of([part]) for part in parts)
    return [
        {"type": "image_url", "image_url": {"url": part["url"]}}
        if part["type"] == "image"
        else {"type": "text", "text": text_of([part])}
        for part in parts
    ]


def _tool_choice(choice: str | None) -> str | Json | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "function": {"name": choice}}
