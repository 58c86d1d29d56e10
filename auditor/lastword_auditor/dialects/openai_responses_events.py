"""The names and shapes of OpenAI's Responses events, as far as the audit reads them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from lastword_auditor.dialects.base import GUARDRAIL, Wire
from lastword_auditor.values import text_of

# Each is the provider's after all if an item with its output follows, as with a hosted shell.
_CLIENT_CALLS = frozenset(
    {
        "function_call",
        "custom_tool_call",
        "computer_call",
        "shell_call",
        "local_shell_call",
        "apply_patch_call",
        "mcp_approval_request",
    }
)
_PROVIDERS_CALLS = (
    "clock code_interpreter file_search image_generation mcp tool_search video_metadata video_read "
    "web_search"
)
_CALLS = (*_CLIENT_CALLS, *(f"{tool}_call" for tool in _PROVIDERS_CALLS.split()), "program")
KNOWN_TYPES = frozenset(
    {
        *("message", "reasoning", *_CALLS, *(f"{call}_output" for call in _CALLS)),
        *("mcp_approval_response", "mcp_list_tools", "tool_search_output", "additional_tools"),
        *("compaction", "configuration_update", "current_time_reminder", "reasoning_deadline"),
        *("output_text", "refusal", "reasoning_text", "summary_text"),
    }
)


def _events(*patterns: str) -> list[str]:
    """`"a b: x y"` stands for response.a.x, response.a.y, response.b.x and response.b.y."""
    halves = (pattern.split(":") for pattern in patterns)
    return [
        f"response.{a}.{b}"
        for lefts, rights in halves
        for a in lefts.split()
        for b in rights.split()
    ]


_VALUES = (
    "function_call_arguments mcp_call_arguments custom_tool_call_input code_interpreter_call_code "
    "apply_patch_call_operation_diff"
)
VALUE_DELTAS, VALUE_ENDS = _events(f"{_VALUES}: delta"), _events(f"{_VALUES}: done")
PART_STARTS = _events("content_part reasoning_summary_part: added")
PART_ENDS = _events("content_part reasoning_summary_part: done")
TEXT_ENDS = _events("output_text refusal reasoning_summary_text: done")
RAW_REASONING = _events("reasoning_text: delta done", "reasoning_part: added done")
AUDIO = _events("audio audio.transcript: delta done")
TOOL_PROGRESS = _events(
    "web_search_call file_search_call: in_progress searching completed",
    "code_interpreter_call: in_progress interpreting completed",
    "image_generation_call: in_progress generating partial_image completed",
    "mcp_call mcp_list_tools: in_progress completed failed",
    "shell_call_command: added delta done",
    "shell_call_output_content: delta done",
    "compaction: compacting",
    "output_text.annotation: added",
)
# How the names begin of events about a call that the client must run.
OF_CALLS = ("response.function_call", "response.custom_tool_call", "response.apply_patch_call")


class ItemPart(Wire):
    type: str | None = None
    text: Any = None
    refusal: Any = None

    @property
    def is_answer(self) -> bool:
        return self.type == "output_text"


class Item(Wire):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: Any = None
    status: Any = None
    execution: Any = None
    arguments: Any = None
    content: list[ItemPart | str] | dict[str, Any] | str | None = None

    @property
    def text(self) -> str:
        parts = self.content if self.type == "message" and isinstance(self.content, list) else ()
        return "".join([text_of(p.text) for p in parts if isinstance(p, ItemPart) and p.is_answer])

    @property
    def is_client_call(self) -> bool:
        if self.type in _CLIENT_CALLS:
            # xAI reports the searches that it ran itself as custom tool calls.
            return not (self.call_id or "").startswith("xs_call")
        return self.execution == "client" and self.type.endswith("_call")


class WireResponse(Wire):
    id: Any = None
    status: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None
    base_resp: Any = None
    guardrail: Any = msgspec.field(default=None, name=GUARDRAIL)
    incomplete_details: Any = None
    output: list[Item] | None = None


class ResponsesEvent(WireResponse):
    """Any event, or a whole response that was not streamed."""

    type: str | None = None
    object: Any = None
    code: Any = None
    sequence_number: int | None = None
    response: WireResponse | None = None
    output_index: int | None = None
    content_index: int | None = None
    summary_index: int | None = None
    item_id: str | None = None
    item: Item | None = None
    part: ItemPart | None = None
    delta: Any = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None


def is_client_call(item: Mapping[str, Any]) -> bool:
    """Whether a decoded output item is a call that the client must run."""
    kind, call_id = str(item.get("type")), item.get("call_id")
    call_id = call_id if isinstance(call_id, str) else None
    return Item(kind, call_id=call_id, execution=item.get("execution")).is_client_call
