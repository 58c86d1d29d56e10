"""OpenAI's Chat Completions, and the many servers that copy it."""

from collections.abc import Iterator
from typing import assert_never

from lastword_harness.content.files import PDF
from lastword_harness.content.messages import (
    Part,
    SessionMessage,
    calls_of,
    parts_of,
    results_of,
    text_of,
)
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs.attachments import file_as_text, pdf_name
from lastword_harness.models.codecs.base import (
    Codec,
    WireRequest,
    arguments_text,
    in_words,
    with_extra,
)
from lastword_harness.models.codecs.fitting import effort
from lastword_harness.models.codecs.fragments import Json, given
from lastword_harness.models.codecs.history import history
from lastword_harness.models.codecs.openai_chat_reply import ChatAssembler
from lastword_harness.models.profile import Profile


class ChatCodec(Codec):
    dialect = "openai-chat"
    files = ("image", "pdf")
    assembler = ChatAssembler
    thinking_at = (("reasoning_effort",), ("thinking", "type"))

    def _encode(
        self, request: ModelRequest, model: str, source: str, stream: bool, profile: Profile
    ) -> WireRequest:
        options, system = request.options, request.system_text
        messages = [{"role": "system", "content": system}] if system.strip() else []
        valid_id = r"[A-Za-z0-9]{9}" if profile["short_call_ids"] else r"[!-~]{1,40}"
        for message in history(request, valid_id, alternates=True):
            messages += self._messages(message, source, profile)
        functions = (
            {"name": t.name, **given(description=t.description), "parameters": dict(t.input_schema)}
            for t in request.tools
        )
        body = given(
            model=model,
            messages=messages,
            tools=[{"type": "function", "function": function} for function in functions],
            tool_choice=_tool_choice(options.tool_choice),
            temperature=options.temperature,
            top_p=options.top_p,
            stop=list(options.stop),
            **_thinking(request, profile),
            **{profile["limit_field"]: options.max_tokens},
            stream=stream or None,
        )
        if stream and profile["stream_options"]:
            body["stream_options"] = {"include_usage": True}
        return WireRequest(path="/chat/completions", body=with_extra(body, options.extra))

    def _messages(self, message: SessionMessage, source: str, profile: Profile) -> Iterator[Json]:
        parts = parts_of(message)
        if message["role"] == "user":
            yield {"role": "user", "content": _user_content(parts, profile)}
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
            if profile["echoes_reasoning"]:  # also on an answer, and on another model's calls
                native.setdefault("reasoning_content", message.get("thinking", ""))
            content = text_of(parts) or None
            yield {"role": "assistant", "content": content, **given(tool_calls=calls), **native}


def _thinking(request: ModelRequest, profile: Profile) -> Json:
    level = effort(request.options.thinking, profile)
    if request.tools and profile["effort_with_tools"] != "any":
        level = "none" if "none" in (level, profile["effort_with_tools"]) else None
    if level and profile["thinking_off"] == "disabled":
        if level == "none":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled"}, "reasoning_effort": level}
    return {"reasoning_effort": level}


def _user_content(parts: list[Part], profile: Profile) -> str | list[Json]:
    """Servers for text alone often take only a string."""
    content = [_content(part, profile) for part in parts]
    if all(part["type"] == "text" for part in content):
        return "\n\n".join(part["text"] for part in content)
    return content


def _content(part: Part, profile: Profile) -> Json:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    if part["type"] == "image":
        return {"type": "image_url", "image_url": {"url": part["url"]}}
    if part["type"] == "file":
        if part["mediaType"] != PDF:
            return {"type": "text", "text": file_as_text(part)}
        if profile["pdf_part"] == "document_url":
            named = {"document_url": part["url"], "document_name": pdf_name(part)}
            return {"type": "document_url", **named}
        return {"type": "file", "file": {"filename": pdf_name(part), "file_data": part["url"]}}
    if part["type"] == "tool_use" or part["type"] == "tool_result":
        return {"type": "text", "text": in_words(part)}
    assert_never(part)


def _tool_choice(choice: str | None) -> str | Json | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "function": {"name": choice}}
