"""From audited events to a reply. Over HTTP and inside the service, it is read the same way."""

import logging
from collections.abc import Iterator

from lastword_auditor import Outcome, Report
from lastword_auditor import Usage as AuditedUsage
from lastword_auditor.audit import Judged
from lastword_auditor.dialects.base import PING, Kind
from lastword_auditor.dialects.provider_errors import error_message
from lastword_auditor.report import ANSWERS
from lastword_auditor.values import parse
from lastword_harness.events import Usage
from lastword_harness.messages import Native, calls_of
from lastword_harness.models.base import DeltaKind, Failure, Reply
from lastword_harness.models.codec import Assembled, Codec
from lastword_harness.models.overflow import is_overflow

MAX_REPLY_BYTES = 256 << 20
logger = logging.getLogger(__name__)


class Reading:
    def __init__(self, codec: Codec, source: str, prefix: str) -> None:
        self._codec = codec
        self._source = source
        self._prefix = prefix
        self._assembler = codec.assembler()
        self._size = 0
        self._providers_words = ""
        self._unreadable: str | None = None

    @property
    def is_too_large(self) -> bool:
        return self._size > MAX_REPLY_BYTES

    def take(self, events: list[Judged]) -> Iterator[tuple[DeltaKind, str]]:
        for kind, _, data in events:
            if kind is Kind.ERROR:
                self._providers_words = self._providers_words or error_message(data) or ""
            elif kind is not PING and kind is not Kind.DONE:
                if not self._size:
                    yield "start", ""
                self._size += len(data)
                yield from self._assemble(data)
                if kind is Kind.LAST_WORD:
                    yield "end", ""

    def reply(self, report: Report, can_pass: bool, wait: float | None, cause: str = "") -> Reply:
        """`can_pass` and `wait` count only if it failed. `cause` is what broke the connection."""
        counts = report.usage or AuditedUsage()
        usage = Usage(
            counts.input_tokens or 0,
            counts.output_tokens or 0,
            counts.cache_write_tokens or 0,
            counts.cache_read_tokens or 0,
        )
        tokens, outcome = self._codec.total_tokens(counts), report.outcome
        if outcome in ANSWERS and (whole := self._finish(outcome)):
            native = whole.native and Native(
                dialect=self._codec.dialect,
                source=self._source,
                prefix=self._prefix,
                items=whole.native,
            )
            return Reply(
                outcome=outcome,
                stop_reason=report.stop_reason,
                parts=whole.parts,
                thinking=whole.thinking,
                native=native or None,
                usage=usage,
                tokens=tokens,
            )
        if outcome in ANSWERS or self.is_too_large:
            outcome, cause, can_pass = (
                Outcome.INVALID,
                self._unreadable or "",
                not self.is_too_large,
            )
        fault = next((d.code for d in report.diagnostics if d.severity == "error"), "")
        cause = report.error_type or cause or fault
        message = ": ".join(filter(None, (outcome, cause, self._providers_words)))
        too_long = is_overflow(report.error_type or "", self._providers_words)
        failure = Failure(message, can_pass and not too_long, wait, too_long)
        return Reply(outcome=outcome, usage=usage, tokens=tokens, failure=failure)

    def _assemble(self, data: bytes) -> list[tuple[DeltaKind, str]]:
        if self.is_too_large:
            self._unreadable = f"the reply is larger than {MAX_REPLY_BYTES} bytes"
        elif self._unreadable is None and isinstance(event := parse(data), dict):
            try:
                return list(self._assembler.take(event))
            except Exception as error:
                self._note_fault(error)
        return []

    def _finish(self, outcome: Outcome) -> Assembled | None:
        if self._unreadable is None:
            try:
                whole = self._assembler.finish()
            except Exception as error:
                self._note_fault(error)
                return None
            if outcome is not Outcome.TOOL_USE or calls_of(whole.parts):
                return whole
            self._unreadable = "the reply asks for a kind of tool that the harness can't run"
        return None

    def _note_fault(self, error: Exception) -> None:
        logger.warning(
            "a %s reply could not be read: %s", self._codec.dialect, type(error).__name__
        )
        self._unreadable = "the reply has a shape that the harness can't read"
