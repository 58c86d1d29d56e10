"""OpenAI's Responses.

    response.created (output_item.added … output_item.done)* terminal

Items may overlap. Inside a message or a reasoning item, parts open and close in the same way. The
last word is `response.completed`, `.incomplete`, `.failed` or `.cancelled`, or `error`.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from lastword_auditor.dialects import openai_responses_events as events
from lastword_auditor.dialects.base import (
    CALL,
    CONTENT,
    FILLER,
    PREAMBLE,
    Kind,
    kind_of,
    kind_of_all,
)
from lastword_auditor.dialects.enveloped import EnvelopedTracker
from lastword_auditor.dialects.openai_common import OpenAIDialect
from lastword_auditor.dialects.openai_responses_events import (
    Item,
    ItemPart,
    ResponsesEvent,
    WireResponse,
)
from lastword_auditor.dialects.stream_errors import ResponsesError
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.pieces import PieceKind, Stage
from lastword_auditor.report import Outcome, worst
from lastword_auditor.requests import RequestInfo
from lastword_auditor.units import Key, Unit, describe
from lastword_auditor.values import dig, name_of, small_key, text_of

_STATUSES = {
    "completed": Outcome.COMPLETED,
    "incomplete": Outcome.INCOMPLETE,
    "failed": Outcome.ERROR,
    "cancelled": Outcome.CANCELLED,
}
_WHOLE = "response"  # our name for a reply that is not streamed
_ITEM = "output item"
_PIECES: dict[str | None, PieceKind] = {"message": "text", "reasoning": "reasoning"}
_GENERIC_END = "response.done"  # the Realtime API's terminal, which some gateways send here too


def _length(text: str) -> int:
    """Without white space, which servers trim from an item's final text."""
    return len("".join(text.split()))


def _pairs(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2 - len(text)


class ResponsesTracker(EnvelopedTracker[ResponsesEvent]):
    decoder = msgspec.json.Decoder(ResponsesEvent)
    start_event = "response.created"
    whole_event = _WHOLE
    terminals = frozenset({_WHOLE, *(f"response.{status}" for status in _STATUSES)})
    openers = frozenset({"response.output_item.added", *events.PART_STARTS})
    closers = frozenset(
        {"response.output_item.done", "response.function_call_arguments.done", *events.PART_ENDS}
    )
    unread_fields = frozenset({"name"})
    known_types = events.KNOWN_TYPES
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("input_tokens",),),
            "output_tokens": (("output_tokens",),),
            "cache_read_tokens": (("input_tokens_details", "cached_tokens"),),
            "cache_write_tokens": (("input_tokens_details", "cache_write_tokens"),),
            "reasoning_tokens": (("output_tokens_details", "reasoning_tokens"),),
        }
    )

    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        self._sequence: int | None = None
        self._resumed = False
        self._adopts_below = 0.0  # a resumed stream can go on with items that began before it
        self._indexed = True  # llama.cpp sends no output_index, only ids
        self._aliases: dict[str | int, Key] = {}  # of the open items
        self._latest: Key = (_ITEM, 0)
        self._unanswered: set[str | int] = set()  # calls with no output item
        self._items_say = Outcome.COMPLETED

    def take(self, event: ResponsesEvent, name: str) -> Kind:
        event_type = event.type or name
        if not event_type and (event.object == "response" or event.output is not None):
            event_type = _WHOLE
        elif event.error or event_type == "error":
            return self.take_error(event.error or {"code": event.code})
        if event.response or event.base_resp or event.guardrail:
            inner = event.response or event
            self.note_guardrail(event.guardrail or inner.guardrail)
            if self.fail_by_vendor(base_resp=event.base_resp or inner.base_resp):
                return Kind.ERROR
        kind = self.dispatch(event, event_type)
        if event_type not in self.handlers:
            return self._take_generic_end(event) if event_type == _GENERIC_END else kind
        if (number := event.sequence_number) is not None and not self.findings.lacks_proof:
            if self._sequence is None or number > self._sequence:
                self._sequence = number
            else:
                self._take_stale_number(number)
        return kind

    def _take_stale_number(self, number: int) -> None:
        details = f"{number} follows {self._sequence}"
        if number == 0:  # it means "not numbered"
            self.findings.loose("non_increasing_sequence", details)
        else:
            self.findings.error("non_increasing_sequence", details)
            self._sequence = number

    @property
    def next_sequence_number(self) -> int:
        return self.findings.event_count if self._sequence is None else self._sequence + 1

    def type_in(self, event: ResponsesEvent) -> object:
        return carried.type if (carried := event.item or event.part) else None

    def unit_of(self, event: ResponsesEvent, event_type: str) -> Key | None:
        if event.response is not None or event_type in self.terminals:
            return None
        is_part = event.part or event.content_index is not None or event.summary_index is not None
        return _part_key(self._key_in(event), event) if is_part else self._key_in(event)

    def before_start(self, event: ResponsesEvent, event_type: str) -> None:
        resumes = self.request.resumes
        if resumes is None:  # then only the numbers can tell
            resumes = (event.sequence_number or 0) > 0
        elif self.request.on_socket:  # whose clients need no start, if nothing else is missing
            resumes = event.sequence_number == 1 and event.response is not None
        if resumes and not self.recognised and event_type != self.start_event:
            self._resumed, self._adopts_below = True, math.inf
            self.findings.warning("missing_start", "the stream was resumed after its start")
        self.excused = self._resumed or self.failed or event_type in (_WHOLE, "response.queued")
        super().before_start(event, event_type)

    def after_terminal(self, event_type: str) -> None:
        if not (self.terminal_event == _GENERIC_END and event_type in self.terminals):
            super().after_terminal(event_type)

    def is_ended(self, key: Key, unit: Unit) -> bool:
        """A part is, once its item is done."""
        item_key = key[:2]
        return item_key not in self.units.open and not self.units.is_new(item_key)

    # The response

    def create(self, event: ResponsesEvent) -> Kind:
        self.update(event)
        if self._resumed and not self.started:
            self.findings.error("event_before_start", f"events came before {self.start_event}")
        if self.started and not self.findings.rejects("duplicate_start"):
            self._sequence = None  # the second start brings its number again
        return self.start(event.response and event.response.id)

    def update(self, event: ResponsesEvent) -> Kind:
        self.note_model(event.response and event.response.model)
        # Gateways repeat these as heartbeats.
        is_first = self.findings.event_types.get(self.findings.event_type or "") == 1
        return PREAMBLE if is_first else FILLER

    def _take_generic_end(self, event: ResponsesEvent) -> Kind:
        response, details = event.response or WireResponse(), f"the reply ends in {_GENERIC_END}"
        if self.ending and (response.error or response.status == "failed"):
            return self.fail(response.error)
        if self.ending or not self.recognised or name_of(response.status) not in _STATUSES:
            return FILLER
        if not self.findings.excuses("missing_terminal", details):
            return FILLER
        return self._end_with(response, response.status)

    def finish(self, event: ResponsesEvent) -> Kind:
        named = (self.findings.event_type or "").removeprefix("response.")
        response = event.response or WireResponse()
        if response.status not in (None, named):
            details = f"its response has status {name_of(response.status)}"
            self.findings.error("terminal_status_mismatch", details)
        return self._end_with(response, named)

    def whole_response(self, event: ResponsesEvent) -> Kind:
        self.note_model(event.model)
        self.receipt = event.status in ("queued", "in_progress") and not event.error
        if event.error or name_of(event.status) in _STATUSES:
            return self._end_with(event, "failed" if event.error else event.status)
        if event.status is None and dig(event.incomplete_details, "reason"):
            return self._end_with(event, "incomplete")
        if event.status is None and event.output is not None:
            self.is_whole_reply = True
            self.note_usage(event.usage)
            self._take_output(event)
        return PREAMBLE

    def terminate(self) -> Kind:
        return self._end_as(Outcome.COMPLETED)

    def end(self, outcome: Outcome) -> Kind:
        self._aliases.clear()
        return super().end(outcome)

    def _end_with(self, response: WireResponse, status: str) -> Kind:
        self.note_model(response.model)
        self.note_usage(response.usage)
        stated = name_of(response.status) or status
        said = worst(_STATUSES[status], _STATUSES.get(stated, Outcome.COMPLETED))
        reason = dig(response.incomplete_details, "reason")
        if reason and isinstance(reason, str):
            excused = reason.lower() in self.options.stop_reasons and said is Outcome.INCOMPLETE
            said = self.meaning(reason) if excused else worst(said, self.meaning(reason))
        if not self.failed:
            self.stop_reason = name_of(reason) or stated
        if response.error or said is Outcome.ERROR:
            self.fail(response.error)
            return self.end(Outcome.ERROR)
        self._take_output(response)
        return self._end_as(said)

    def _take_output(self, response: WireResponse) -> None:
        """The summary can be empty though items were streamed, and the other way round."""
        streamed_calls, self._unanswered = self._unanswered, set()
        has_text = self.text.unread or self.text.tail
        path = ("output",) if type(response) is ResponsesEvent else ("response", "output")
        for index, item in enumerate(response.output or ()):
            self._tell_item(item, "summary", ("summary item", index), *path, index)
            self._take_item(item)
            if not has_text:
                self.say(self.text, item.text)
            if item.type == "function_call" and not (streamed_calls or self.ending):
                self.arguments.check((_ITEM, index), bytearray(), item.arguments)
        self._unanswered |= streamed_calls

    def _end_as(self, said: Outcome) -> Kind:
        # A call that was left open counts too, where `tolerate` lets that pass.
        is_open = (u.kind == "function_call" for u in self.units.open.values())
        self.calls_a_tool = bool(self._unanswered) or any(is_open)
        self.answered = self.answered or self.request.asks_nothing
        said = worst(said, self._items_say)
        return self.end(worst(said, Outcome.TOOL_USE) if self.calls_a_tool else said)

    # Items

    def add_item(self, event: ResponsesEvent) -> Kind:
        item = event.item or Item()
        self._indexed = event.output_index is not None
        self._adopts_below = min(self._adopts_below, event.output_index or 0)
        aliases = [small_key(alias) for alias in (item.id, item.call_id) if alias]
        fallback = aliases[0] if aliases else self.findings.event_count
        key = self._latest = (_ITEM, fallback if event.output_index is None else event.output_index)
        spoken = item.type in ("message", "reasoning")
        arguments = bytearray() if item.type == "function_call" else None
        is_call, named = item.is_client_call, name_of(item.type)
        unit = Unit(
            spoken or is_call, is_call=is_call, kind=named, arguments=arguments, aliases=aliases
        )
        self._tell_item(item, "start", key, "item")
        if self.units.start(key, unit):
            self._aliases.update(dict.fromkeys(aliases, key))
        return PREAMBLE if spoken else CALL if is_call else CONTENT

    def close_item(self, event: ResponsesEvent) -> Kind:
        item, key = event.item or Item(), self._item_key(event)
        self._tell_item(item, "whole", key, "item")
        is_unframed = item.type == "reasoning" and self.units.is_new(key)
        if is_unframed and self._excuses_no_frame(key, "done_without_start"):
            return PREAMBLE
        unit = self.units.close(key)
        if unit is not None:
            for alias in unit.aliases:
                self._aliases.pop(alias, None)
            if item.type == "function_call" or unit.arguments is not None:
                self.arguments.check(key, unit.arguments or bytearray(), item.arguments)
            elif text := item.text:
                self._take_item_text(key, unit, text)
        return self._take_item(item)

    def _take_item_text(self, key: Key, unit: Unit, text: str) -> None:
        if not unit.text_length:
            self.say(self.text, text)
            return
        # The rules that were waived are those that would have shown a lost or doubled delta.
        is_checked = self.findings.excused and not unit.adopted
        # An emoji counts twice if it was split between two deltas.
        if is_checked and not _length(text) <= unit.text_length <= _length(text) + _pairs(text):
            details = f"the deltas of {describe(key)} do not add up to its text"
            self.findings.error("text_mismatch", details)

    def touch_item(self, event: ResponsesEvent) -> Kind:
        """Progress on a tool that the provider runs. It may trail its item's end."""
        if self.units.is_new(key := self._item_key(event)):
            self.units.extend(key)
        self.tell("native", "delta", key, None)
        return self._kind_in(self.units.open.get(key))

    def extend_value(self, event: ResponsesEvent) -> Kind:
        unit = self.units.extend(key := self._item_key(event))
        if self.pieces is not None and self._kind_in(unit) is CALL:
            self.tell("call", "delta", key, event.delta)
        if unit is not None and unit.arguments is not None:
            self.arguments.add(unit.arguments, text_of(event.delta))
            return kind_of(event.delta, CALL)
        if unit is not None and unit.kind in _PIECES:
            self.units.refuse(key, "a call's arguments", event.delta)
        return self._kind_in(unit) if self.think(event.delta) is CONTENT else FILLER

    def fill_value(self, event: ResponsesEvent) -> Kind:
        unit = self.units.fill(key := self._item_key(event))
        if (kind := self._kind_in(unit)) is CALL:
            self.tell("call", "whole", key, event.arguments)
        if unit is not None and unit.arguments is not None:
            self.arguments.check(key, unit.arguments, event.arguments)
            unit.arguments = None
        return kind

    def _kind_in(self, unit: Unit | None) -> Kind:
        """Of an event about a tool. Where its item's start was missed, only its type can tell."""
        if unit is None or unit.adopted:
            return CALL if (self.findings.event_type or "").startswith(events.OF_CALLS) else CONTENT
        return CALL if unit.is_call else CONTENT

    def _key_in(self, event: ResponsesEvent) -> Key:
        """By index where there is one, because Copilot changes an item's id on every event."""
        if event.output_index is not None and self._indexed:
            return _ITEM, event.output_index
        if named := event.item_id or (event.item and (event.item.id or event.item.call_id)):
            return self._aliases.get(alias := small_key(named)) or (_ITEM, alias)
        return self._latest

    def _item_key(self, event: ResponsesEvent) -> Key:
        key = self._key_in(event)
        if (
            self._resumed
            and 0 <= (event.output_index or 0) < self._adopts_below
            and self.units.is_new(key)
        ):
            self.units.start(key, Unit(must_close=False, adopted=True))
        return key

    def _tell_item(self, item: Item, stage: Stage, key: Key, *path: str | int) -> None:
        """What an item's start says of its content is partial, or a placeholder."""
        if self.pieces is not None:
            unit = None if item.type else self.units.open.get(key)
            is_call, named = (unit.is_call, unit.kind) if unit else (item.is_client_call, item.type)
            kind = "call" if is_call else _PIECES.get(named, "native")
            value = None if stage == "start" else item.arguments if is_call else item.text
            self.tell(kind, stage, key, value, *path, call_id=item.call_id, name=item.name)

    def _take_item(self, item: Item) -> Kind:
        """Note what a finished item means for the outcome."""
        call_id = small_key(item.call_id or item.id or "?")
        if item.type.endswith("_output"):
            self._unanswered.discard(call_id)
        elif item.is_client_call and len(self._unanswered) < self.options.max_open_units:
            self._unanswered.add(call_id)
        if item.status == "incomplete" and (item.type == "message" or item.is_client_call):
            self._items_say = worst(self._items_say, Outcome.INCOMPLETE)
        if item.type == "reasoning":
            return PREAMBLE
        if item.type == "message" and isinstance(item.content, list | None):
            parts = (part for part in item.content or () if isinstance(part, ItemPart))
            return kind_of_all(set(map(self._take_part, parts)))
        self.answered = True
        return CALL if item.is_client_call else CONTENT

    # Parts

    def add_part(self, event: ResponsesEvent) -> Kind:
        item_key = self._item_key(event)
        if not self._is_unframed_reasoning(event, item_key):
            item = self.units.extend(item_key)
            part = self.units.open.get(key := _part_key(item_key, event))
            if part is not None and part.adopted:
                part.adopted = False  # announced late
            else:
                is_other = item and item.kind != "message" and item.kind in self.known_types
                self.units.start(key, Unit(takes_text=not is_other))
        return self._take_part(event.part)

    def close_part(self, event: ResponsesEvent) -> Kind:
        if key := self._finish_part(event, event.part or ItemPart()):
            self.units.close(key)
        return self._take_part(event.part)

    def extend_text(self, event: ResponsesEvent) -> Kind:
        item_key, words = self._item_key(event), event.delta
        if self.pieces is not None:
            self.tell("text", "delta", _part_key(item_key, event), words)
        if type(words) is not str:
            words = text_of(words)
        item, part = self.units.open.get(item_key), self.units.open.get(_part_key(item_key, event))
        if item is None or part is None or not part.takes_text:
            self._note_extension(event)
            if item and part and not part.full:
                self.units.refuse(item_key, "text", words)
        if item is not None:
            item.text_length += _length(words)
        return self.say(self.text, words)

    def extend_part(self, event: ResponsesEvent, kind: PieceKind = "reasoning") -> Kind:
        self._note_extension(event)
        if self.pieces is not None:
            self.tell(kind, "delta", _part_key(self._key_in(event), event), event.delta)
        return self.think(event.delta)

    def _note_extension(self, event: ResponsesEvent) -> None:
        if key := self._open_part_key(event, self._item_key(event)):
            self.units.extend(key)

    def extend_refusal(self, event: ResponsesEvent) -> Kind:
        self._take_part(ItemPart(refusal=event.delta))
        return self.extend_part(event, "text")

    def fill_part(self, event: ResponsesEvent) -> Kind:
        if key := self._finish_part(event, event):
            self.units.fill(key)
        self._take_part(ItemPart(refusal=event.refusal))
        return CONTENT if kind_of(event.text or event.refusal) is CONTENT else PREAMBLE

    def _finish_part(self, event: ResponsesEvent, part: ItemPart | ResponsesEvent) -> Key | None:
        item_key = self._item_key(event)
        if self.pieces is not None:
            kind: PieceKind = "reasoning" if self._is_reasoning(event) else "text"
            self.tell(kind, "whole", _part_key(item_key, event), part.refusal or part.text)
        return self._open_part_key(event, item_key, is_done=True)

    def reason(self, event: ResponsesEvent) -> Kind:
        """Raw reasoning often comes with no part around it, so only its item must be open."""
        if not self._is_unframed_reasoning(event, key := self._item_key(event)):
            self.units.extend(key)
        if self.pieces is not None and event.delta is not None:
            self.tell("reasoning", "delta", _part_key(key, event), event.delta)
        return self.think(event.delta) if event.delta else kind_of(event.text)

    def speak(self, event: ResponsesEvent) -> Kind:
        """Audio belongs to no item."""
        self.answered = True
        return CONTENT

    def _open_part_key(
        self, event: ResponsesEvent, item_key: Key, is_done: bool = False
    ) -> Key | None:
        """None for reasoning that has no frame to keep track of."""
        units, findings = self.units, self.findings
        key, item = _part_key(item_key, event), units.open.get(item_key)
        if item is None:
            if key not in units.open:
                return None if self._is_unframed_reasoning(event, item_key) else key
            is_late_end = is_done and not units.is_new(item_key)
            details = f"{describe(item_key)} was already done"
            if not (is_late_end and findings.excuses("delta_after_done", details)):
                units.extend(item_key)  # a part can't outlive its item
        elif units.is_new(key):
            code = "done_without_start" if is_done else "delta_without_start"
            may_hold_it = item.kind == ("reasoning" if self._is_reasoning(event) else "message")
            if item.adopted:
                units.start(key, Unit(must_close=False))
            elif self._is_reasoning(event) and not may_hold_it:
                return None if self._excuses_no_frame(key, code) else key
            elif may_hold_it and self._excuses_no_frame(key, code):
                units.start(key, Unit(adopted=True))
        return key

    def _is_reasoning(self, event: ResponsesEvent) -> bool:
        part_type = (event.part and event.part.type) or ""
        return "reasoning" in (self.findings.event_type or "") or "reasoning" in part_type

    def _is_unframed_reasoning(self, event: ResponsesEvent, item_key: Key) -> bool:
        if item_key in self.units.open or not self._is_reasoning(event):
            return False
        code = "delta_without_start" if self.units.is_new(item_key) else "delta_after_done"
        return self._excuses_no_frame(item_key, code)

    def _excuses_no_frame(self, key: Key, code: str) -> bool:
        return self.findings.excuses(code, f"{describe(key)} was not open")

    def _take_part(self, part: ItemPart | None) -> Kind:
        if part is None or kind_of(part.text or part.refusal) is FILLER:
            return PREAMBLE
        if part.refusal:
            self._items_say = worst(self._items_say, Outcome.REFUSAL)
        self.answered = self.answered or part.is_answer
        return CONTENT

    handlers = MappingProxyType(
        {
            _WHOLE: whole_response,
            "response.created": create,
            "response.queued": update,
            "response.in_progress": update,
            **dict.fromkeys(terminals - {_WHOLE}, finish),
            "response.output_item.added": add_item,
            "response.output_item.done": close_item,
            **dict.fromkeys(events.VALUE_DELTAS, extend_value),
            **dict.fromkeys(events.VALUE_ENDS, fill_value),
            **dict.fromkeys(events.TOOL_PROGRESS, touch_item),
            **dict.fromkeys(events.PART_STARTS, add_part),
            **dict.fromkeys(events.PART_ENDS, close_part),
            "response.output_text.delta": extend_text,
            "response.refusal.delta": extend_refusal,
            "response.reasoning_summary_text.delta": extend_part,
            **dict.fromkeys(events.TEXT_ENDS, fill_part),
            **dict.fromkeys(events.RAW_REASONING, reason),
            **dict.fromkeys(events.AUDIO, speak),
        }
    )


def _part_key(item_key: Key, event: ResponsesEvent) -> Key:
    if event.summary_index is not None or "summary" in (event.type or ""):
        return item_key + ("summary part", event.summary_index or 0)  # noqa: RUF005 (it is faster)
    return item_key + ("content part", event.content_index or 0)  # noqa: RUF005


class OpenAIResponses(OpenAIDialect):
    name = "openai-responses"
    tracker = ResponsesTracker
    stream_error = ResponsesError()
    ping = b"keepalive"
    implies = ("openai-chat", "openai-completions")

    def recognises(self, event: Mapping[str, Any]) -> bool:
        return str(event.get("type")).startswith("response.") or event.get("object") == "response"
