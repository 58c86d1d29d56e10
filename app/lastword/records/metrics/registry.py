"""The Prometheus metrics. They are touched when a reply starts and ends, never for an event."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from typing import Any

from lastword.records.journal import Journal
from lastword.records.labels import OTHER, LabelSet, without_account
from lastword.records.metrics.families import Family, Kind, Value, in_memory
from lastword.records.metrics.workers import Board
from lastword.records.record import AttemptRecord, Record
from lastword.records.sink import Sink
from lastword.records.summary import AttemptSummary, Stream
from lastword_auditor.wire import ANSWERS, Blame, Outcome, Report, ResultKind

MAX_CALLER_SERIES = 1000  # combinations of upstream, model and caller
MAX_ERROR_TYPES = 100
MAX_UPSTREAMS = 10_000  # that are warned of
MAX_TOOLS = 500
UNNAMED = "unnamed"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write", "reasoning")
_ANSWERS = tuple(outcome for outcome in Outcome if outcome in ANSWERS)
_FAILURES = tuple(outcome for outcome in Outcome if outcome not in _ANSWERS)
_WITH_ERROR_TYPE = (Outcome.ERROR, Outcome.TIMEOUT)
_ENDINGS = (
    *((outcome, Blame.NOBODY) for outcome in _ANSWERS),
    *((outcome, Blame.PROVIDER) for outcome in _FAILURES),
    (Outcome.ERROR, Blame.CALLER),
    (Outcome.CANCELLED, Blame.CALLER),
    (Outcome.ERROR, Blame.LASTWORD),
    (Outcome.INVALID, Blame.LASTWORD),
)


class Metrics:
    def __init__(
        self, upstreams: Collection[str], max_models: int, board: Board | None = None
    ) -> None:
        self._board = board
        new_value = board.new_value if board else in_memory
        label_set = partial(LabelSet, board.journal if board else Journal())
        self.families: list[Family] = []

        def family(kind: Kind, name: str, about: str, labels: str) -> Family:
            made = Family(kind, f"lastword_{name}", about, labels.split(), new_value)
            self.families.append(made)
            return made

        def counter(name: str, about: str, labels: str) -> Callable[..., Value]:
            return family("counter", name, about, labels).value

        def histogram(name: str, about: str, labels: str = "upstream model") -> Family:
            return family("histogram", name, about, labels)

        self._outcomes = counter(
            "outcomes_total",
            "Attempts at an upstream, by how they ended.",
            "upstream dialect model streamed source outcome fault",
        )
        self._deliveries = counter(
            "deliveries_total",
            "Client requests, by what the client finally got.",
            "upstream model caller outcome rescued",
        )
        self._silent_failures = counter(
            "silent_failures_total",
            "Attempts that failed through the upstream's fault, though HTTP reported success.",
            "upstream model outcome",
        )
        self._lost_answers = counter(
            "lost_answers_total",
            "Client requests left with no answer, neither by the client's fault nor by a shutdown.",
            "upstream model outcome silent",
        )
        self._left_in_silence = counter(
            "left_in_silence_total",
            "Streams that the client left while the upstream had long been silent.",
            "upstream model",
        )
        self._errors = counter("errors_total", "Errors and timeouts, by type.", "upstream type")
        self._diagnostics = counter("diagnostics_total", "The auditor's findings.", "upstream code")
        self._tokens = counter(
            "tokens_total",
            "Tokens, counted alike in every dialect. Input and output include the other kinds.",
            "upstream model kind outcome estimated",
        )
        self._dollars = counter(
            "cost_dollars_total",
            "What attempts cost, by how they ended.",
            "upstream model caller outcome retried estimated",
        )
        self._unpriced = counter(
            "unpriced_total", "Attempts that used tokens with no known price.", "upstream model"
        )
        self._decisions = counter(
            "retry_decisions_total", "What was done about a failing upstream.", "upstream decision"
        )
        self._rescues = counter(
            "rescues_total",
            "Client requests that needed a rescue, by the last way that was tried.",
            "upstream model method result",
        )
        self._rescue_dollars = counter(
            "rescue_dollars_total", "What rescues paid in vain.", "upstream model method"
        )
        self._rescue_seconds = histogram(
            "rescue_seconds", "Time that a request lost to its rescue.", "upstream method"
        )
        self._rescue_point = histogram(
            "rescue_shown_bytes", "How much the client had when it was rescued.", "upstream method"
        )
        self._not_retried = counter(
            "not_retried_total",
            "Failed client requests, by why nothing more was tried.",
            "upstream model reason",
        )
        self._rescuable = counter(
            "rescuable_total",
            "Answers lost in observe or guard that the mode rescue could have tried to save.",
            "upstream model",
        )
        self.dropped_records = counter("dropped_records_total", "Records that a sink lost.", "sink")
        self.refusals = counter("refusals_total", "Clients that were refused at a limit.", "limit")
        self._unaudited = counter("unaudited_total", "Streams in no known dialect.", "upstream")
        self._first_content = histogram("first_content_seconds", "Wait for the first content.")
        self._duration = histogram("duration_seconds", "Length of an attempt.")
        self._longest_gap = histogram("longest_gap_seconds", "Longest pause once content began.")
        self._turns = counter("turns_total", "Agents' turns, by how they ended.", "agent outcome")
        self._rounds = counter("rounds_total", "Model calls in agents' turns.", "agent outcome")
        self._tool_calls = counter("tool_calls_total", "Agents' tool calls.", "agent tool result")
        self.mcp_left_out = counter(
            "mcp_left_out_total", "Turns without an optional MCP server's tools.", "agent server"
        )
        self._turn_duration = histogram("turn_seconds", "Length of an agent's turn.", "agent")
        self._in_flight = family(
            "gauge", "streams_in_flight", "Generation attempts under way.", "upstream"
        )
        self.in_flight = self._in_flight.value
        self._sockets = family("gauge", "websockets_open", "Open WebSockets.", "upstream audited")
        self._deaths = counter("worker_deaths_total", "Workers that were replaced.", "cause")
        for cause in ("killed", "exited", "hung"):
            self._deaths(cause)
        if board:
            board.on_no_room = self.dropped_records("metrics").inc
        self.reloads = counter("reloads_total", "Reloads of the settings, by worker.", "result")
        for result in ("done", "refused"):
            self.reloads(result)
        for name in upstreams:
            self.admit_upstream(name)

        self._models = cache(lambda upstream: label_set(f"models-{upstream}", max_models))
        self._tools = label_set("tools", MAX_TOOLS)
        self._callers = label_set("callers", MAX_CALLER_SERIES)
        self._payers = label_set("payers", MAX_CALLER_SERIES)
        self._error_types = label_set("error-types", MAX_ERROR_TYPES)
        self._with_unaudited = label_set("unaudited", MAX_UPSTREAMS)
        self._start_outcomes = cache(self._start_outcomes_at_zero)
        self._start_deliveries = cache(self._start_deliveries_at_zero)

    def exposition(self) -> bytes:
        if self._board is None:
            return b"".join(each.text(each.rows()) for each in self.families)
        rows = self._board.added_up(self.families)
        return b"".join(each.text(rows[each.name]) for each in self.families)

    def count_dead_worker(self, column: int, cause: str) -> None:
        """Its counts stay. Its streams have gone."""
        assert self._board is not None
        for gauge in (self._in_flight, self._sockets):
            self._board.clear(gauge, column)
        self._deaths(cause).inc(1)

    def admit_upstream(self, upstream: str) -> None:
        self._unaudited(upstream)
        self.in_flight(upstream)

    def open_sockets(self, upstream: str, is_audited: bool) -> Value:
        return self._sockets.value(upstream, _flag(is_audited))

    def count_unaudited(self, upstream: str) -> bool:
        """Whether it is the upstream's first, in any worker."""
        self._unaudited(upstream).inc(1)
        is_first = upstream not in self._with_unaudited
        return is_first and self._with_unaudited.admit(upstream) == upstream

    def note_decision(self, upstream: str, decision: str) -> None:
        self._decisions(upstream, decision).inc(1)

    def admit(self, upstream: str, dialect: str, model: str | None, source: str) -> None:
        """An upstream has answered 2xx for this model, so its name is no junk."""
        label = self._model_label(upstream, without_account(model), accepted=True)
        self._start_outcomes(upstream, dialect, label, source)

    def count(self, record: Record) -> None:
        for attempt in record.attempts:
            if attempt.report is not None:
                self._count_attempt(record, attempt, attempt.report)
        if record.outcome is not None and record.upstream is not None:
            self._count_delivery(record, record.upstream)

    def count_costs(self, streams: Iterable[Stream]) -> None:
        """A batch at a time, so that each series is touched once."""
        alike: dict[tuple[Any, ...], list[AttemptSummary]] = defaultdict(list)
        for stream in streams:
            if stream.rescue or stream.not_retried or stream.rescuable:
                self._count_rescue(stream)
            for each in stream.attempts:
                if each.tokens is not None:
                    retried = stream.rescue is not None and each is not stream.delivered
                    marks = each.outcome, retried, each.estimated
                    alike[each.upstream, each.model, stream.caller, *marks].append(each)
        for (upstream, model, caller, outcome, retried, estimated), attempts in alike.items():
            model = self.known_model(upstream, model)
            for kind in _TOKEN_KINDS:
                if tokens := sum([getattr(each.tokens, kind) for each in attempts]):
                    self._tokens(upstream, model, kind, outcome, _flag(estimated)).inc(tokens)
            prices = [each.cost_dollars for each in attempts if each.cost_dollars is not None]
            if len(prices) < len(attempts):
                self._unpriced(upstream, model).inc(len(attempts) - len(prices))
            if prices:
                series = upstream, model, _caller_label(self._payers, upstream, model, caller)
                self._dollars(*series, outcome, _flag(retried), _flag(estimated)).inc(sum(prices))

    def admit_agent(self, agent: str) -> None:
        for outcome in Outcome:
            self._turns(agent, outcome)
            self._rounds(agent, outcome)
        self._rounds(agent, "retried")

    def count_turn(self, agent: str, outcome: str, seconds: float | None = None) -> None:
        self._turns(agent, outcome).inc(1)
        if seconds is not None:
            self._turn_duration.observe(seconds, agent)

    def count_round(self, agent: str, outcome: str) -> None:
        self._rounds(agent, outcome).inc(1)

    def count_tool_call(self, agent: str, tool: str, is_real: bool, result: str) -> None:
        label = self._tools.admit(tool) if is_real else self._tools.label(tool)
        self._tool_calls(agent, label, result).inc(1)

    def _count_attempt(self, record: Record, attempt: AttemptRecord, report: Report) -> None:
        upstream, outcome, diagnostics = attempt.upstream, report.outcome, report.diagnostics
        if attempt.kind is ResultKind.DROPPED:  # no client got it, so no alert may come of it
            outcome, diagnostics = Outcome.CANCELLED, ()
        model = self._model_label(upstream, attempt.model, attempt.accepted)
        self._start_outcomes(upstream, report.dialect, model, record.source)
        series = (upstream, report.dialect, model, _flag(record.streamed), record.source)
        self._outcomes(*series, outcome, attempt.blame.fault).inc(1)
        if attempt.is_silent_failure:
            self._silent_failures(upstream, model, outcome).inc(1)
        if attempt.left_in_silence:
            self._left_in_silence(upstream, model).inc(1)
        if outcome in _WITH_ERROR_TYPE:
            self._errors(upstream, self._error_types.admit(attempt.error_type or "unknown")).inc(1)
        for diagnostic in diagnostics:
            self._diagnostics(upstream, diagnostic.code).inc(1)
        self._duration.observe(attempt.duration_seconds, upstream, model)
        if attempt.first_content_seconds is not None:
            self._first_content.observe(attempt.first_content_seconds, upstream, model)
        if attempt.longest_gap_seconds is not None:
            self._longest_gap.observe(attempt.longest_gap_seconds, upstream, model)

    def _count_delivery(self, record: Record, upstream: str) -> None:
        # A fallback's 2xx for a model of its own says nothing for the name that the client gave.
        accepted = any(a.accepted and a.model == record.model for a in record.attempts)
        model = self._model_label(upstream, record.model, accepted)
        caller = _caller_label(self._callers, upstream, model, record.caller)
        self._start_deliveries(upstream, model, caller)
        self._deliveries(upstream, model, caller, record.outcome, _flag(record.rescued)).inc(1)
        if record.is_lost:
            silent = _flag(record.attempts[record.delivered].accepted)
            self._lost_answers(upstream, model, record.outcome, silent).inc(1)

    def _count_rescue(self, stream: Stream) -> None:
        if stream.upstream is None or stream.outcome is None:  # it turned out to be no generation
            return
        upstream, model = stream.upstream, self.known_model(stream.upstream, stream.model)
        if stream.not_retried:
            self._not_retried(upstream, model, stream.not_retried).inc(1)
        if stream.rescuable:
            self._rescuable(upstream, model).inc(1)
        if rescue := stream.rescue:
            is_left = stream.outcome is Outcome.CANCELLED
            result = "rescued" if stream.rescued else "cancelled" if is_left else "failed"
            self._rescues(upstream, model, rescue.method, result).inc(1)
            self._rescue_dollars(upstream, model, rescue.method).inc(rescue.dollars or 0)
            self._rescue_seconds.observe(rescue.seconds, upstream, rescue.method)
            self._rescue_point.observe(rescue.shown_bytes, upstream, rescue.method)

    def known_model(self, upstream: str, model: str | None) -> str:
        """The model's label, for any other tally that must stay bounded."""
        return self._model_label(upstream, model, accepted=False)

    def _model_label(self, upstream: str, model: str | None, accepted: bool) -> str:
        if model is None:
            return OTHER
        models = self._models(upstream)
        return models.admit(model) if accepted else models.label(model)

    # Prometheus's increase() can't see the step from no series to 1: a first failure would be lost.

    def _start_outcomes_at_zero(self, upstream: str, dialect: str, model: str, source: str) -> None:
        self._left_in_silence(upstream, model)
        for outcome, blame in _ENDINGS:
            for streamed in ("true", "false"):
                self._outcomes(upstream, dialect, model, streamed, source, outcome, blame.fault)
        for outcome in _FAILURES:
            self._silent_failures(upstream, model, outcome)
            for silent in ("true", "false"):
                self._lost_answers(upstream, model, outcome, silent)

    def _start_deliveries_at_zero(self, upstream: str, model: str, caller: str) -> None:
        for outcome in Outcome:
            self._deliveries(upstream, model, caller, outcome, "false")
        for outcome in _ANSWERS:
            self._deliveries(upstream, model, caller, outcome, "true")


def _caller_label(admitted: LabelSet, upstream: str, model: str, caller: str | None) -> str:
    if not caller:
        return UNNAMED
    return OTHER if admitted.admit(f"{upstream} {model} {caller}") == OTHER else caller


def _flag(value: bool) -> str:
    return "true" if value else "false"


class CostMeter(Sink):
    """Counts tokens, dollars and rescues. As a sink, it keeps prices off the event loop."""

    name = "cost"
    batch_seconds = 0.25

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        super().__init__(metrics.dropped_records("cost").inc)

    def write(self, batch: list[Record]) -> None:
        self._metrics.count_costs(record.summary for record in batch)
