"""Units are the things that a stream opens, extends and closes: blocks, items, parts, arguments."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.values import is_json, text_of

# Reads as a name, such as ("output item", 2, "content part", 0).
Key: TypeAlias = tuple[str | int, ...]
_PART_CHARACTERS = 64  # an index may have thousands of digits
_REPARSES = 8  # times the cap on arguments, which keeps the work on them linear


@dataclass(slots=True)
class Unit:
    must_close: bool = True  # providers leave the items that they run themselves open
    full: bool = False  # its value has been declared whole, so no more deltas may come
    adopted: bool = False  # its start was not seen, as in a resumed stream
    followed: bool = False  # a later unit began, and this one has had nothing since
    is_call: bool = False  # the client must run it
    kind: str | None = None  # the provider's type for it, or what a block holds
    takes_text: bool = True  # it is not full, nor known to be for something else
    text_length: int = 0  # of its deltas
    arguments: bytearray | None = None  # set for a tool call whose arguments must be JSON
    aliases: list[str | int] = field(default_factory=list)


def describe(key: Key) -> str:
    return " ".join(str(part)[:_PART_CHARACTERS] for part in key)


class Units:
    """Which units are open. The latest closed ones are remembered, to name a fault exactly."""

    def __init__(self, findings: Findings, options: Options) -> None:
        self.open: dict[Key, Unit] = {}
        self._closed: OrderedDict[Key, None] = OrderedDict()
        self._findings = findings
        self._limit = options.max_open_units

    def is_new(self, key: Key) -> bool:
        return key not in self.open and key not in self._closed

    def start(self, key: Key, unit: Unit) -> bool:
        if not self.is_new(key):
            self._findings.error("duplicate_start", f"{describe(key)} was started twice")
        if key in self.open:
            return False
        if len(self.open) >= self._limit:
            self._findings.limit("max_open_units", f"more than {self._limit} units are open")
            return False
        self.open[key] = unit
        return True

    def extend(self, key: Key) -> Unit | None:
        unit = self.open.get(key)
        if unit is not None and not unit.full:
            return unit
        if self.is_new(key):
            self._findings.error("delta_without_start", f"{describe(key)} was never started")
        else:
            self._findings.error("delta_after_done", f"{describe(key)} was already done")
        return None

    def refuse(self, key: Key, what: str, value: object) -> None:
        """Content came for a unit of another type, where an SDK drops it or raises."""
        if text_of(value).strip():
            self._findings.error("delta_without_start", f"{describe(key)} is not for {what}")

    def fill(self, key: Key) -> Unit | None:
        """Declare a unit's value whole. The unit itself is closed by a later event."""
        unit = self.open.get(key)
        if unit is None or unit.full:
            self._refuse_done(key)
            return None
        unit.full, unit.takes_text = True, False
        return unit

    def close(self, key: Key) -> Unit | None:
        unit = self.open.pop(key, None)
        if unit is None:
            self._refuse_done(key)
            return None
        self._closed[key] = None
        if len(self._closed) > self._limit:
            self._closed.popitem(last=False)
        return unit

    def forget(self, key: Key) -> None:
        """A closed unit's key may be used again."""
        self._closed.pop(key, None)

    def close_all(self, is_ended: Callable[[Key, Unit], bool]) -> dict[Key, Unit]:
        """At the last word, when nothing should be open. `is_ended` knows of other endings."""
        findings = self._findings
        for key, unit in self.open.items():
            report = findings.loose if is_ended(key, unit) else findings.error
            report = report if unit.must_close else findings.warning
            report("open_unit_at_terminal", f"{describe(key)} was left open")
        left, self.open = self.open, {}
        return left

    def _refuse_done(self, key: Key) -> None:
        if self.is_new(key):
            self._findings.error("done_without_start", f"{describe(key)} was never started")
        else:
            self._findings.error("duplicate_done", f"{describe(key)} was already done")


class ToolArguments:
    """Tool arguments: the only content that is kept, until it can be parsed, under one cap."""

    def __init__(self, findings: Findings, options: Options) -> None:
        self._findings = findings
        self._limit = options.max_argument_bytes
        self.size = 0  # bytes of all that came
        self._held = 0
        self._parsed_in_vain = 0

    def add(self, buffer: bytearray, fragment: str) -> None:
        data = fragment.encode(errors="replace")
        self.size += len(data)
        if self._held + len(data) > self._limit:
            details = f"more than {self._limit} bytes of tool arguments are open"
            self._findings.limit("max_argument_bytes", details)
        elif not self._findings.limits_passed:
            self._held += len(data)
            buffer += data

    def release(self, buffer: bytearray) -> None:
        self._held -= len(buffer)
        buffer.clear()

    def are_whole(self, buffer: bytearray) -> bool:
        """For arguments that may yet grow: a server can claim to finish after every fragment."""
        unclosed = buffer[:1] == b"{" and bytes(buffer[-64:]).rstrip()[-1:] not in (b"}", b"")
        if unclosed or self._findings.limits_passed:
            return False
        if parses(buffer):
            return True
        self._parsed_in_vain += len(buffer)
        if self._parsed_in_vain > _REPARSES * self._limit:
            details = "unfinished tool arguments were declared finished too often"
            self._findings.limit("max_argument_bytes", details)
        return False

    def check(self, key: Key, buffer: bytearray, whole: object = None) -> None:
        """Judge what was streamed and, where the closing event repeats it, that copy too."""
        copy = whole.encode(errors="replace") if isinstance(whole, str) else b""
        if not (parses(buffer) and (copy == buffer or parses(copy))):
            details = f"the arguments of {describe(key)} are not JSON"
            self._findings.error("invalid_tool_arguments", details)
        self.release(buffer)


def parses(arguments: bytes | bytearray) -> bool:
    """A tool with no parameters streams nothing at all, which means `{}`."""
    return not arguments or arguments.isspace() or is_json(arguments)
