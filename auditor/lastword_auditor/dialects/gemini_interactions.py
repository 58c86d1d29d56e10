"""Gemini's Interactions.

    interaction.created (step.start step.delta* step.stop)* interaction.completed

The last word is `interaction.completed`, whatever its status. Older replies say `content` for
`step`, `outputs` for `steps`, and `interaction.start` and `interaction.complete`.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from lastword_auditor.dialects.base import PREAMBLE, Dialect, Kind, Wire, kind_of_all
from lastword_auditor.dialects.blocks import BlocksTracker
from lastword_auditor.dialects.stream_errors import InteractionsError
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
)
from lastword_auditor.units import Key
from lastword_auditor.values import dig, model_name


class InteractionStep(Wire):
    """A whole step, its start, a delta of it, or a piece of its content."""

    type: str | None = None
    id: Any = None
    name: Any = None
    text: Any = None
    arguments: Any = None
    content: "list[InteractionStep] | InteractionStep | str | None" = None
    error: Any = None


class Interaction(Wire):
    id: Any = None
    model: Any = None
    agent: Any = None
    status: str | None = None
    usage: Any = None
    steps: list[InteractionStep] | None = None
    outputs: list[InteractionStep] | None = None
    error: Any = None


class InteractionEvent(Interaction):
    """Any event, or a whole interaction."""

    event_type: str | None = None
    object: Any = None
    index: int | None = None
    interaction: Interaction | None = None
    step: InteractionStep | None = None
    content: InteractionStep | None = None
    delta: InteractionStep | None = None
    continuation_token: Any = None


_NO_STEP = InteractionStep()
_UNDER_WAY = ("in_progress", "queued")
_UNSPOKEN = (None, "thought", "thought_signature", "user_input", "system_input")
# Every other kind of step is run, or made, by the provider.
_MODEL_STEPS: dict[str | None, PieceKind] = {
    "model_output": "text",
    "text": "text",
    "thought": "reasoning",
    "function_call": "call",
}
_PROVIDERS_TOOLS = (
    "code_execution file_search google_maps google_search mcp_server_tool processing retrieval "
    "tool_search url_context"
)


class InteractionsTracker(BlocksTracker[InteractionEvent]):
    decoder = msgspec.json.Decoder(InteractionEvent)
    start_event = "interaction.created"
    whole_event = "interaction"
    terminals = frozenset({"interaction.completed", "interaction.complete", whole_event})
    openers = frozenset({"step.start", "content.start"})
    closers = frozenset({"step.stop", "content.stop"})
    unread_fields = frozenset({"event_id", "step_usage"})
    known_types = frozenset(
        {
            *(*filter(None, (*_MODEL_STEPS, *_UNSPOKEN)), "function_result", "thought_summary"),
            *("arguments_delta", "text_annotation_delta", "image_annotation_delta"),
            *("audio", "document", "image", "video"),
            *(f"{tool}_{half}" for tool in _PROVIDERS_TOOLS.split() for half in ("call", "result")),
        }
    )
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("total_input_tokens",),),
            "output_tokens": (("total_output_tokens",),),
            "cache_read_tokens": (("total_cached_tokens",),),
            "reasoning_tokens": (("total_thought_tokens",),),
            "tool_input": (("total_tool_use_tokens",),),
        }
    )
    counts_reasoning_apart = True

    _ran_a_function = False  # the provider did, as its agents do with their sandbox's tools
    _adopts_below = math.inf  # a resumed stream can go on with steps that began before it

    def take(self, event: InteractionEvent, name: str) -> Kind:
        event_type = event.event_type or name
        if event.error or event_type == "error":
            return self.take_error(event.error)
        if not event_type and _is_interaction(event):
            event_type = self.whole_event
        if not self.recognised:
            self.excused = event_type in (self.whole_event, "interaction.start")
        if self.request.resumes:
            self._resume(event, event_type)
        return self.dispatch(event, event_type or "other")

    def type_in(self, event: InteractionEvent) -> object:
        return (event.delta or event.step or event.content or _NO_STEP).type

    def unit_of(self, event: InteractionEvent, event_type: str) -> Key | None:
        return _key(event) if event_type.startswith(("step.", "content.")) else None

    def _resume(self, event: InteractionEvent, event_type: str) -> None:
        self.excused = self.may_hide_a_call = True
        key, index = self.unit_of(event, event_type), event.index or 0
        if event_type in self.openers:
            self._adopts_below = min(self._adopts_below, index)
        elif key and index < self._adopts_below and self.units.is_new(key):
            self.open_block(key, None, must_close=False)

    def whole_reply(self, event: InteractionEvent) -> Kind:
        steps = event.outputs if event.steps is None else event.steps
        self.is_whole_reply = steps is not None
        self.receipt = event.status in _UNDER_WAY
        for at, step in enumerate(steps or ()):
            self._take_step(step, ("step", at), "start")
        self._take_interaction(event)
        return self.stop_whole()

    def create(self, event: InteractionEvent) -> Kind:
        interaction = event.interaction or Interaction()
        self.note_model(interaction.model or interaction.agent)
        return self.start(interaction.id)

    def update_status(self, event: InteractionEvent) -> Kind:
        self.note_usage(event.usage)
        self.has_checkpoint = self.has_checkpoint or bool(event.continuation_token)
        if event.status not in ("failed", "cancelled"):
            return self.kind_of_count()
        self.take_reason(event.status)  # a terminal event may never follow
        return Kind.ERROR if self.failed else PREAMBLE

    def start_step(self, event: InteractionEvent) -> Kind:
        step = event.step or event.content or _NO_STEP
        holds = _MODEL_STEPS.get(step.type)
        self.open_block(_key(event), holds, must_close=holds is not None)
        return self._take_step(step, _key(event), "start")

    def extend_step(self, event: InteractionEvent) -> Kind:
        key, delta = _key(event), event.delta or _NO_STEP
        if delta.type == "text":
            return self.add_to_block(key, delta.text)
        if delta.type == "arguments_delta":
            return self.add_to_block(key, arguments=delta.arguments)
        is_thought = delta.type == "thought_summary"
        if is_thought and isinstance(delta.content, InteractionStep):
            self.tell("reasoning", "delta", key, delta.content.text)
        kind = self.add_to_block(key, other=is_thought and delta.content)
        return (
            kind if is_thought or delta.type in _UNSPOKEN else self._take_step(delta, key, "delta")
        )

    def stop_step(self, event: InteractionEvent) -> Kind:
        self.note_usage(event.usage)
        return self.close_block(_key(event))

    def complete(self, event: InteractionEvent) -> Kind:
        self._take_interaction(event.interaction or Interaction())
        return self.end(Outcome.ERROR) if self.failed else self.stop()

    handlers = MappingProxyType(
        {
            whole_event: whole_reply,
            "interaction.created": create,
            "interaction.start": create,
            "interaction.status_update": update_status,
            **dict.fromkeys(openers, start_step),
            **dict.fromkeys(("step.delta", "content.delta"), extend_step),
            **dict.fromkeys(closers, stop_step),
            "interaction.completed": complete,
            "interaction.complete": complete,
        }
    )

    def _take_interaction(self, interaction: Interaction) -> None:
        self.note_model(interaction.model or interaction.agent)
        self.note_usage(interaction.usage)
        if interaction.error:
            self.fail(interaction.error)
        if interaction.status not in _UNDER_WAY:
            self.take_reason(interaction.status)
        if self._ran_a_function and self.said is not Outcome.TOOL_USE:
            self.calls_a_tool = False

    def _take_step(self, step: InteractionStep, key: Key, stage: Stage) -> Kind:
        if step.type in _UNSPOKEN:
            return PREAMBLE
        if step.type == "text":
            self.tell("text", "delta", key, step.text)
            return self.take_text(step.text)
        if step.type == "function_call":
            self.tell("call", stage, key, step.arguments, call_id=step.id, name=step.name)
        if step.type != "model_output":
            self._ran_a_function = self._ran_a_function or step.type == "function_result"
            return self.take_act(is_call=step.type == "function_call", named=step.type)
        parts = step.content if isinstance(step.content, list) else ()
        return kind_of_all(
            [self._take_step(part, key, stage) for part in parts if part.type != step.type]
        )


def _key(event: InteractionEvent) -> Key:
    return "step", event.index or 0


def _is_interaction(event: InteractionEvent) -> bool:
    has_steps = event.steps is not None or event.outputs is not None
    return event.object == "interaction" or (has_steps and event.status is not None)


class _InteractionRequest(Wire):
    model: Any = None
    agent: Any = None
    stream: Any = None
    generation_config: Any = None
    response_format: Any = None
    response_mime_type: Any = None
    continuation_token: Any = None
    background: Any = None
    store: Any = None
    tools: msgspec.Raw = msgspec.Raw()


class GeminiInteractions(Dialect):
    name = "gemini-interactions"
    provider = "gcp.gen_ai"
    tracker = InteractionsTracker
    request_shape = _InteractionRequest
    stream_error = InteractionsError()
    key_header = b"x-goog-api-key"
    key_parameter = b"key"
    format_headers = (b"api-revision",)
    format_parameters = (b"alt",)
    implies = ("gemini",)
    routing_keys = (*Dialect.routing_keys, "agent")

    def info_from(self, fields: _InteractionRequest) -> RequestInfo:
        config, formats = fields.generation_config, first_few(fields.response_format)
        return RequestInfo(
            model_name(fields.model or fields.agent),
            fields.stream is True,
            choices=1,
            token_limit=count_of(dig(config, "max_output_tokens")),
            offers_tools=has_objects(fields.tools) and dig(config, "tool_choice") != "none",
            resumes=False,
            continues=bool(fields.continuation_token),
            is_repeatable=repeats_by(config),
            in_background=fields.background is True,
            is_unstored=fields.store is False,
            names_effects=bool(fields.agent),
            # `?alt=sse` alone may ask for a stream too.
            is_form_known=isinstance(fields.stream, bool),
            asks_for_json=names_json(fields.response_mime_type, *formats)
            and not fields.continuation_token,
        )

    def recognises(self, event: Mapping[str, Any]) -> bool:
        has_steps = "status" in event and ("steps" in event or "outputs" in event)
        is_event = str(event.get("event_type")) in InteractionsTracker.handlers
        return is_event or has_steps or event.get("object") == "interaction"

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": {"code": code, "message": message}}

    def replay_limits(self, request: Mapping[str, Any]) -> ReplayLimits:
        tools = tools_of(request)
        acts = any(map(request.get, ("agent", "environment", "background", "webhook_config")))
        stored = ("previous_interaction_id", "continuation_token", "cached_content", "environment")
        return ReplayLimits(
            has_effects=acts or any(tool.get("type") == "mcp_server" for tool in tools),
            needs_state=any(map(request.get, stored))
            or any(tool.get("type") == "file_search" for tool in tools),
        )
