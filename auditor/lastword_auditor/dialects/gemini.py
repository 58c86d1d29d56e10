"""Google's Gemini, on its own API and on Vertex.

The last word is a `finishReason` on every candidate, or a blocked prompt.
"""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import msgspec

from lastword_auditor.dialects.base import (
    CALL,
    CONTENT,
    FILLER,
    OUTPUT,
    PREAMBLE,
    Dialect,
    Kind,
    Wire,
)
from lastword_auditor.dialects.choices import ABOVE_CALL, Choice, ChoicesTracker
from lastword_auditor.dialects.stream_errors import GeminiError
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.pieces import PieceKind, Stage
from lastword_auditor.report import Outcome
from lastword_auditor.requests import (
    ReplayLimits,
    RequestInfo,
    count_of,
    first_few,
    has_objects,
    names_json,
    repeats_by,
    tools_of,
    without_model,
)
from lastword_auditor.values import dig, text_of


class GeminiWire(Wire, rename="camel"):
    pass


class PartialArg(GeminiWire):
    will_continue: bool | None = None


class FunctionCall(GeminiWire):
    id: Any = None
    name: str | None = None
    partial_args: list[PartialArg] | None = None
    will_continue: bool | None = None


class GeminiPart(GeminiWire):
    text: str | int | float | None = None
    thought: bool | None = None
    function_call: FunctionCall | None = None
    inline_data: Wire | None = None
    file_data: Wire | None = None
    executable_code: Wire | None = None
    code_execution_result: Wire | None = None
    tool_call: Wire | None = None
    tool_response: Wire | None = None

    @property
    def is_providers_tool(self) -> bool:
        code = self.executable_code or self.code_execution_result
        return bool(code or self.tool_call or self.tool_response)


class GeminiContent(GeminiWire):
    parts: list[GeminiPart] | None = None


class Candidate(GeminiWire):
    index: int | None = None
    content: GeminiContent | None = None
    finish_reason: str | int | None = None
    snake_reason: str | int | None = msgspec.field(default=None, name="finish_reason")
    continuation_token: Any = None


class PromptFeedback(GeminiWire):
    block_reason: str | int | None = None


class GeminiChunk(GeminiWire):
    candidates: list[Candidate] | None = None
    prompt_feedback: PromptFeedback | None = None
    usage_metadata: Any = None
    model_version: Any = None
    type: Any = None
    error: Any = None


class _GeminiRequest(Wire):
    """Google takes both spellings of a name."""

    tools: msgspec.Raw = msgspec.Raw()
    generation_config: Any = None
    camel_generation_config: Any = msgspec.field(default=None, name="generationConfig")
    tool_config: Any = None
    camel_tool_config: Any = msgspec.field(default=None, name="toolConfig")
    continuation_token: Any = None
    camel_continuation_token: Any = msgspec.field(default=None, name="continuationToken")


# Protobuf's defaults, which stand for "not set".
_NO_REASON = (None, "", 0, "FINISH_REASON_UNSPECIFIED", "BLOCKED_REASON_UNSPECIFIED")
# Google's generated REST clients ask for enums as numbers. Above these, its two APIs disagree.
_NUMBERED = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_DEEPEST_FIELD = 9  # candidates[].content.parts[].functionCall.partialArgs[].willContinue


class GeminiTracker(ChoicesTracker[GeminiChunk]):
    decoder = msgspec.json.Decoder(GeminiChunk)
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("promptTokenCount",),),
            "output_tokens": (("candidatesTokenCount",),),
            "cache_read_tokens": (("cachedContentTokenCount",),),
            "reasoning_tokens": (("thoughtsTokenCount",),),
            "tool_input": (("toolUsePromptTokenCount",),),
        }
    )
    counts_reasoning_apart = True

    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        # For each candidate whose call promised more: whether it stopped inside a value.
        self._open_calls: dict[int, bool] = {}
        # For a listener: how many calls each has begun, and the id and name of one that goes on.
        self._calls: dict[int, tuple[int, object]] = {}

    def adapt(self, event: dict[str, Any]) -> dict[str, Any]:
        """The SDK's `model_dump()` spells the wire's names in snake case."""
        return dict(_camel_case(event, _DEEPEST_FIELD))

    def take(self, event: GeminiChunk, name: str) -> Kind:
        if event.error:
            return self.take_error(event.error)
        if event.candidates is None and not (event.prompt_feedback or event.usage_metadata):
            return self.take_other(name or event.type)
        self.findings.count("GenerateContentResponse")
        kind = FILLER if self.recognised else PREAMBLE
        self.recognised = True
        if self.model is None:
            self.note_model(event.model_version)
        self.note_usage(event.usage_metadata)
        if candidates := event.candidates or ():
            self.is_whole_reply = None
        for position, candidate in enumerate(candidates):
            taken = self._take_candidate(candidate, position, len(candidates))
            if taken is not FILLER and (kind is not CALL or taken in ABOVE_CALL):
                kind = taken
        if event.prompt_feedback and event.prompt_feedback.block_reason not in _NO_REASON:
            return self._block(str(event.prompt_feedback.block_reason))
        return self.kind_of_count() if kind is FILLER else kind

    def known_meaning(self, reason: str) -> Outcome | None:
        """With no token to go on from, it is a limit like any other."""
        is_pause = reason == "CONTINUATION" and self.has_checkpoint
        is_mapped = reason.lower() in self.options.stop_reasons
        return Outcome.PAUSED if is_pause and not is_mapped else super().known_meaning(reason)

    def _block(self, reason: str) -> Kind:
        choice = self.choices.get(0) or self.choice_for(0, is_alone=True)
        if choice is None:
            return PREAMBLE
        choice.refused = True
        return self.finish_choice(choice, reason, Outcome.REFUSAL)

    def _take_candidate(self, candidate: Candidate, position: int, count: int) -> Kind:
        index = position if candidate.index is None else candidate.index
        choice = self.choices.get(index) or self.choice_for(index, is_alone=count == 1)
        if choice is None:
            return FILLER
        kind, parts = None, (candidate.content and candidate.content.parts) or ()
        if self.pieces is not None:
            self.choice_in_hand = index
            for at, part in enumerate(parts):
                self._tell_part(choice, part, "candidates", position, "content", "parts", at)
            self.tell("native", "delta", ("candidate", index), None, "candidates", position)
        for part in parts:
            taken = self._take_part(choice, part)
            if taken is not None and (kind not in OUTPUT or taken is CALL):
                kind = taken
            if taken in OUTPUT:
                choice.is_at_work = part.is_providers_tool
        if kind is not None and choice.once_said is not None:
            self.go_on(choice)  # code execution says STOP, and then goes on
        choice.outputs += kind in OUTPUT
        if candidate.continuation_token:
            self.has_checkpoint = True
        if reason := candidate.finish_reason or candidate.snake_reason:
            if isinstance(reason, int):
                reason = _NUMBERED.get(reason, str(reason))
            if self.is_reason(reason):
                if (said := self.meaning(reason)) is Outcome.PAUSED:
                    self._open_calls.pop(index, None)  # the next reply goes on with it
                return self.take_reason(choice, reason, said, kind)
        return FILLER if kind is None else kind

    def _take_part(self, choice: Choice, part: GeminiPart) -> Kind | None:
        """None for a part that holds nothing, such as a signature on empty text."""
        if words := part.text if type(part.text) is str else text_of(part.text):
            return self.think(words) if part.thought else self.say(choice.text, words)
        if part.inline_data or part.file_data:
            self.answered = self.answered or not part.thought
            return CONTENT
        call = part.function_call
        if call is None:
            return CONTENT if part.is_providers_tool else None
        if call.name or (call.partial_args and self.request.resumes):
            choice.calls_a_tool = self.calls_a_tool = True
        if call.partial_args and not choice.calls_a_tool:
            self.findings.error("delta_without_start", "arguments came for a call with no name")
        in_a_value = bool(call.partial_args and call.partial_args[-1].will_continue)
        if call.will_continue or in_a_value:
            self._open_calls[choice.index] = in_a_value
        else:
            self._open_calls.pop(choice.index, None)
        return CALL if call.name or call.partial_args else None

    def _tell_part(self, choice: Choice, part: GeminiPart, *path: str | int) -> None:
        if (call := part.function_call) is None or part.text not in (None, ""):
            kind: PieceKind = "reasoning" if part.thought else "text"
            kind = "native" if part.text is None else kind
            self.tell(kind, "delta", ("part of candidate", choice.index), part.text, *path)
            return
        number, going_on = self._calls.get(choice.index, (0, None))
        named = call.id, call.name
        is_new = bool(call.name) and not (call.id and named == going_on)
        if any(named) or not call.will_continue:
            going_on = named if call.will_continue else None
        self._calls[choice.index] = number + is_new, going_on
        unit = ("candidate", choice.index, "call", number + is_new)
        stage: Stage = "start" if is_new else "delta"
        self.tell("call", stage, unit, None, *path, call_id=call.id, name=call.name)

    def find_faults(self, choice: Choice) -> dict[str, str]:
        details = f"the function call of candidate {choice.index} was left open"
        if self._open_calls.get(choice.index):
            return {"open_unit_at_terminal": details}
        if choice.index in self._open_calls:  # healthy streams omit the closing `{}`
            self.findings.warning("open_unit_at_terminal", details)
        return {}


def _camel_case(value: Any, depth: int) -> Any:
    if depth and isinstance(value, list):
        return [_camel_case(item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {
            re.sub(r"_(.)", lambda found: found[1].upper(), str(key)): _camel_case(item, depth - 1)
            for key, item in value.items()
        }
    return value


_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Dialect):
    name = "gemini"
    provider, operation = "gcp.gen_ai", "generate_content"
    tracker = GeminiTracker
    request_shape = _GeminiRequest
    stream_error = GeminiError()
    model_family = "gemini"
    telltale_header = key_header = b"x-goog-api-key"
    key_parameter = b"key"
    format_parameters = (b"alt", b"$alt")
    implies = ("gemini-interactions",)

    def info_from(self, fields: _GeminiRequest) -> RequestInfo:
        """The path names the model, and says whether the reply is streamed."""
        config = fields.camel_generation_config or fields.generation_config
        tools = fields.camel_tool_config or fields.tool_config
        calling = dig(tools, "functionCallingConfig") or dig(tools, "function_calling_config")
        resumes = bool(fields.camel_continuation_token or fields.continuation_token)
        media_type = dig(config, "responseMimeType") or dig(config, "response_mime_type")
        formats = first_few(dig(config, "responseFormat") or dig(config, "response_format"))
        return RequestInfo(
            None,
            False,
            choices=count_of(dig(config, "candidateCount") or dig(config, "candidate_count") or 1),
            token_limit=count_of(
                dig(config, "maxOutputTokens") or dig(config, "max_output_tokens")
            ),
            offers_tools=has_objects(fields.tools) and dig(calling, "mode") != "NONE",
            resumes=resumes,
            continues=resumes,
            is_repeatable=repeats_by(config),
            asks_for_json=names_json(media_type, *(dig(f, "text") for f in formats))
            and not resumes,
        )

    def recognises(self, event: Mapping[str, Any]) -> bool:
        fields = ("candidates", "promptFeedback", "usageMetadata", "prompt_feedback")
        return any(field in event for field in fields)

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        name = _STATUS_NAMES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}

    def replay_limits(self, request: Mapping[str, Any]) -> ReplayLimits:
        return ReplayLimits(
            has_effects=any(t.get("mcpServers") or t.get("mcp_servers") for t in tools_of(request)),
            needs_state=bool(request.get("cachedContent") or request.get("cached_content")),
        )

    @staticmethod
    def with_model(
        path: bytes, request: Mapping[str, Any], model: str
    ) -> tuple[bytes, dict[str, Any]]:
        """Google's paths end in `/MODEL:action`."""
        folder, _, last = path.rstrip(b"/").rpartition(b"/")
        action = unquote_to_bytes(last).rpartition(b":")[2]
        name = quote(model.removeprefix("models/"), safe="@").encode()
        return b"%s/%s:%s" % (folder, name, action), without_model(request)
