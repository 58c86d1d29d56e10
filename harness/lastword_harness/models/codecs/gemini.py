"""Google's Gemini, on its own API and on Vertex."""

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never
from urllib.parse import quote

from lastword_harness.content.files import PDF, inline_data, type_by_url
from lastword_harness.content.messages import Attachment, Part, SessionMessage, calls_of, parts_of
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs.attachments import file_as_text
from lastword_harness.models.codecs.base import Codec, WireRequest, with_extra
from lastword_harness.models.codecs.fitting import Thinking, fitted_thinking, is_on
from lastword_harness.models.codecs.fragments import Json, given
from lastword_harness.models.codecs.gemini_reply import SIGNATURE, GeminiAssembler
from lastword_harness.models.codecs.history import GO_ON, history
from lastword_harness.models.continuations import token_in
from lastword_harness.models.profile import Profile

# Google's own word for a call that the model did not sign.
NO_SIGNATURE = "skip_thought_signature_validator"
_IN_A_RESULT = tuple(f"data:{kind};" for kind in ("image/png", "image/jpeg", "image/webp", PDF))


class GeminiCodec(Codec):
    dialect = "gemini"
    version = "v1beta"
    assembler = GeminiAssembler
    thinking_at = (
        ("generationConfig", "thinkingConfig", "thinkingLevel"),
        ("generationConfig", "thinkingConfig", "thinkingBudget"),
    )

    def _encode(
        self, request: ModelRequest, model: str, source: str, stream: bool, profile: Profile
    ) -> WireRequest:
        options, system = request.options, request.system_text
        functions = [
            {"name": tool.name, **given(description=tool.description)}
            | {"parametersJsonSchema": dict(tool.input_schema)}
            for tool in request.tools
        ]
        begun = self.native_items(request.messages[-1], source) if request.messages else None
        if token := token_in(begun):  # it stands for the answer so far
            request = replace(request, messages=request.messages[:-1])
        body = given(
            contents=list(self._contents(request, source, profile)),
            continuationToken=token,
            systemInstruction={"parts": [{"text": system}]} if system.strip() else None,
            tools=[{"functionDeclarations": functions}] if functions else None,
            toolConfig=_tool_config(options.tool_choice),
            generationConfig=given(
                maxOutputTokens=options.max_tokens,
                temperature=options.temperature,
                topP=options.top_p,
                stopSequences=list(options.stop),
                thinkingConfig=_thinking(options.thinking, profile),
            ),
        )
        action = "streamGenerateContent" if stream else "generateContent"
        return WireRequest(
            path=f"/models/{quote(model.removeprefix('models/'), safe='@')}:{action}",
            query="alt=sse" if stream else "",
            body=with_extra(body, options.extra),
        )

    def _contents(self, request: ModelRequest, source: str, profile: Profile) -> Iterator[Json]:
        def in_result(file: Attachment) -> bool:
            return profile["files_in_results"] and file["url"].startswith(_IN_A_RESULT)

        # Results pair with calls by order. Vertex can refuse an id, so only Gemini's own go back.
        with_id: set[str] = set()
        last_role = "model"
        for message in history(request, r".+", alternates=True, in_result=in_result):
            role = "model" if message["role"] == "assistant" else "user"
            parts = self._replayed(message, source, with_id)
            if not (parts := parts or [_part(part, with_id) for part in parts_of(message)]):
                continue
            if calls := [part for part in parts if "functionCall" in part]:
                calls[0].setdefault(SIGNATURE, NO_SIGNATURE)  # of parallel calls, only the first
            if role == last_role == "model":  # Gemini can't resume another's paused reply
                yield {"role": "user", "parts": [{"text": GO_ON}]}
            yield {"role": role, "parts": parts}
            last_role = role
        if last_role == "model":
            yield {"role": "user", "parts": [{"text": GO_ON}]}

    def _replayed(self, message: SessionMessage, source: str, with_id: set[str]) -> list[Json]:
        parts = [dict(part) for part in self.native_items(message, source) or ()]
        theirs, ours = [p for p in parts if "functionCall" in p], calls_of(parts_of(message))
        if len(theirs) != len(ours):
            return []
        for part, call in zip(theirs, ours, strict=True):
            if "id" in part["functionCall"]:
                with_id.add(call["id"])
            part.update(_part(call, with_id))
        return parts


def _part(part: Part, with_id: set[str]) -> Json:
    if part["type"] == "text":
        return {"text": part["text"]}
    if part["type"] == "image" or part["type"] == "file":
        return _file(part)
    if part["type"] == "tool_use":
        named = {"id": part["id"]} if part["id"] in with_id else {}
        return {"functionCall": {**named, "name": part["name"], "args": part["input"]}}
    if part["type"] == "tool_result":
        named = {"id": part["toolUseId"]} if part["toolUseId"] in with_id else {}
        response = {"error" if part.get("isError") else "output": part["content"]}
        files = given(parts=list(map(_file, part.get("files", ()))))
        return {"functionResponse": {**named, "name": part["name"], "response": response, **files}}
    assert_never(part)


def _file(part: Attachment) -> Json:
    if part["type"] == "file" and part["mediaType"] != PDF:
        return {"text": file_as_text(part)}
    if inline := inline_data(part):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    kind = type_by_url(part["url"])
    kind = PDF if part["type"] == "file" else kind if kind.startswith("image/") else "image/jpeg"
    return {"fileData": {"mimeType": kind, "fileUri": part["url"]}}


def _thinking(wanted: Thinking, profile: Profile) -> Json | None:
    if (thinking := fitted_thinking(wanted, profile)) is None:
        return None
    config: Json = {"includeThoughts": True} if is_on(wanted) else {}
    if isinstance(thinking, str):
        config["thinkingLevel"] = thinking.upper()
    elif thinking is not True or profile["takes_budget"]:
        config["thinkingBudget"] = -1 if thinking is True else int(thinking)
    return config


def _tool_config(choice: str | None) -> Json | None:
    if choice is None:
        return None
    mode = {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
    config = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
    return {"functionCallingConfig": config}
