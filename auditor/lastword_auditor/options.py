"""An audit's limits, the codes of its diagnostics, and how severely an upstream is judged."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from lastword_auditor.errors import AuditorError
from lastword_auditor.report import Outcome

MAX_EVENTS = 10_000_000
MAX_OPEN_UNITS = 4096
MAX_DIAGNOSTICS = 100
MAX_EVENT_BYTES = 128 << 20
MAX_ARGUMENT_BYTES = 32 << 20

# The others describe a connection or a protocol, and no provider can say them.
SAYABLE = ("completed", "tool_use", "paused", "incomplete", "refusal", "error", "cancelled")

# With one of these there is no reply to vouch for, and `tolerate` can't lower it.
_UNJUDGED = (
    "missing_terminal unexpected_body unknown_encoding auditor_fault "
    "max_events max_open_units max_event_bytes max_argument_bytes"
)
_RULES = (
    "missing_start event_before_start message_delta_without_start duplicate_start "
    "duplicate_terminal event_after_terminal delta_without_start delta_after_done "
    "done_without_start duplicate_done open_unit_at_terminal non_increasing_sequence "
    "terminal_status_mismatch missing_stop_reason missing_tool_call missing_choice "
    "invalid_tool_arguments invalid_event text_mismatch unexpected_form"
)
_WARNINGS = (
    "unknown_stop_reason unknown_event truncated_event stray_text "
    "hidden_token_limit empty_answer leaked_tool_call repetition unclosed_json"
)

TOLERABLE = tuple(sorted(f"{_RULES} {_WARNINGS}".split()))
# Every diagnostic code. Metrics label by them, so no other may reach a report.
CODES = tuple(sorted((*TOLERABLE, *_UNJUDGED.split())))


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    max_events: int = MAX_EVENTS
    max_open_units: int = MAX_OPEN_UNITS
    max_diagnostics: int = MAX_DIAGNOSTICS
    max_event_bytes: int = MAX_EVENT_BYTES
    max_argument_bytes: int = MAX_ARGUMENT_BYTES
    trust_done: bool = False
    stop_reasons: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False
    fail_on: Collection[str] = ()
    tolerate: Collection[str] = ()

    def __post_init__(self) -> None:
        for name in ("max_events", "max_open_units", "max_event_bytes", "max_argument_bytes"):
            self._check_limit(name, least=1)
        self._check_limit("max_diagnostics", least=0)
        for name in ("trust_done", "strict"):
            if not isinstance(getattr(self, name), bool):
                raise misuse(name, "True or False", getattr(self, name))
        if both := self._check_codes("fail_on") & self._check_codes("tolerate"):
            raise AuditorError("invalid_options", f"{min(both)} is in both fail_on and tolerate")
        if not isinstance(self.stop_reasons, Mapping):
            raise misuse("stop_reasons", "a mapping of stop reasons to outcomes", self.stop_reasons)
        for reason, outcome in self.stop_reasons.items():
            if not isinstance(reason, str):
                raise misuse("a key of stop_reasons", "a string", reason)
            if outcome not in SAYABLE:
                raise misuse(f"stop_reasons[{reason!r}]", f"one of {', '.join(SAYABLE)}", outcome)
        folded = {reason.lower(): Outcome(said) for reason, said in self.stop_reasons.items()}
        object.__setattr__(self, "stop_reasons", folded)

    def _check_codes(self, name: str) -> frozenset[str]:
        codes = getattr(self, name)
        if not isinstance(codes, list | tuple | set | frozenset):
            raise misuse(name, "a list of diagnostic codes", codes)
        for code in codes:
            if mistake := mistake_in(name, code):
                raise AuditorError("invalid_options", f"{name}: {mistake}")
        object.__setattr__(self, name, checked := frozenset(codes))
        return checked

    def _check_limit(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if type(value) is not int or value < least:
            raise misuse(name, f"a whole number of at least {least}", value)


def mistake_in(setting: str, code: object) -> str | None:
    """Why `fail_on` or `tolerate` can't take this code, if it can't."""
    known = TOLERABLE if setting == "tolerate" else CODES
    if code in known:
        return None
    why = ": only trust_done excuses a missing last word" if code == "missing_terminal" else ""
    return f"expected one of {', '.join(known)}, not {code!r:.80}{why}"


def misuse(what: str, expected: str, got: object) -> AuditorError:
    return AuditorError("invalid_options", f"{what} must be {expected}, not {got!r:.80}")
