"""OpenAI's Responses, used without state: each request has the whole history, and stores none."""

from collections.abc import Iterator
from typing import Any, assert_never

from lastword_harness.content.files import PDF
from lastword_harness.content.messages import (
    Part,
    SessionMessage,
    ToolUsePart,
    calls_of,
    parts_of,
    results_of,
    text_of,
    text_part,
)
from lastword_harness.errors import HarnessError
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs.attachments import file_as_text, pdf_name
from lastword_harness.models.codecs.base import (
    Codec,
    WireRequest,
    arguments_text,
    in_words,
    with_extra,
)
from lastword_harness.models.codecs.fitting import effort, is_on
from lastword_harness.models.codecs.fragments import Json, given
from lastword_harness.models.codecs.history import history
from lastword_harness.models.codecs.openai_responses_reply import (
    ResponsesAssembler,
    assistant_item,
    client_calls,
)
from lastword_harness.models.profile import Profile

FEWEST_OUTPUT_TOKENS = 16  # the API refuses a lower limit


class ResponsesCodec(Codec):
    dialect = "openai-responses"
    assembler = ResponsesAssembler
    thinking_at = (("reasoning", "effort"),)

    def _encode(
        self, request: ModelRequest, model: str, source: str, stream: bool, profile: Profile
    ) -> WireRequest:
        options = request.options
        if options.stop:
            raise HarnessError("openai-responses has no stop sequences: use openai-chat")
        messages = history(request, r"[\w-]{1,64}", in_result=lambda _: profile["files_in_results"])
        level = effort(options.thinking, profile)
        thinks = is_on(level)
        shows = thinks and is_on(options.thinking) and profile["reasoning_summaries"]
        body = given(
            model=model,
            instructions=request.system_text,
            input=[item for message in messages for item in self._items(message, source)],
            tools=[
                {"type": "function", "name": tool.name, **given(description=tool.description)}
                # Left to itself, the API makes every property a required one.
                | {"parameters": dict(tool.input_schema), "strict": False}
                for tool in request.tools
            ],
            tool_choice=_tool_choice(options.tool_choice),
            max_output_tokens=options.max_tokens and max(options.max_tokens, FEWEST_OUTPUT_TOKENS),
            temperature=options.temperature,
            top_p=options.top_p,
            reasoning=given(effort=level, summary="auto" if shows else None),
            # OpenAI sends it unasked, and a model that does not reason can refuse to be asked.
            include=["reasoning.encrypted_content"] if thinks else None,
            store=False,
            stream=stream or None,
        )
        return WireRequest(path="/responses", body=with_extra(body, options.extra))

    def _items(self, message: SessionMessage, source: str) -> Iterator[Json]:
        parts = parts_of(message)
        if message["role"] == "user":
            yield {"role": "user", "content": _user_content(parts)}
        elif message["role"] == "tool":
            for result in results_of(parts):
                output = _user_content([text_part(result["content"]), *result.get("files", ())])
                answer = {"call_id": result["toolUseId"], "output": output}
                yield {"type": "function_call_output", **answer}
        elif (native := self._replayed(message, source)) is not None:
            yield from native
        else:
            for part in parts:
                yield _call(part) if part["type"] == "tool_use" else assistant_item(text_of([part]))

    def _replayed(self, message: SessionMessage, source: str) -> list[Json] | None:
        items, calls = self.native_items(message, source), calls_of(parts_of(message))
        if items is None or len(asked := sorted(client_calls(items))) != len(calls):
            return None
        ours = {at: _call(call) for at, call in zip(asked, calls, strict=True)}
        return [
            {key: value for key, value in item.items() if value is not None} | ours.get(at, {})
            for at, item in enumerate(items)
        ]


def _call(call: ToolUsePart) -> Json:
    names = {"type": "function_call", "call_id": call["id"], "name": call["name"]}
    return names | {"arguments": arguments_text(call)}


def _user_content(parts: list[Part]) -> Any:
    if len(parts) == 1 and parts[0]["type"] == "text":
        return parts[0]["text"]
    return list(map(_content, parts))


def _content(part: Part) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image":
        return {"type": "input_image", "image_url": part["url"], "detail": "auto"}
    if part["type"] == "file":
        if part["mediaType"] != PDF:
            return {"type": "input_text", "text": file_as_text(part)}
        if not part["url"].startswith("data:"):
            return {"type": "input_file", "file_url": part["url"]}
        return {"type": "input_file", "filename": pdf_name(part), "file_data": part["url"]}
    if part["type"] == "tool_use" or part["type"] == "tool_result":
        return {"type": "input_text", "text": in_words(part)}
    assert_never(part)


def _tool_choice(choice: str | None) -> str | Json | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "name": choice}
