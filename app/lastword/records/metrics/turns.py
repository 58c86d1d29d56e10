"""Counts and traces a hosted turn, its rounds and its tool calls, from its events."""

from collections.abc import Collection
from time import monotonic

from lastword.records.labels import OTHER
from lastword.records.metrics.registry import Metrics
from lastword.records.origin import Span
from lastword.records.traces.conventions import send_tool, send_turn
from lastword_auditor.wire import Outcome
from lastword_harness import events


class TurnTally:
    def __init__(
        self,
        metrics: Metrics,
        agent: str,
        tools: Collection[str],
        browsers: Collection[str],
        span: Span | None,
        session: str | None,
    ) -> None:
        """`tools` are the agent's own. `browsers` are those that a request declared."""
        self._metrics = metrics
        self._agent = agent
        self._tools = tools
        self._browsers = browsers
        self._span = span
        self._session = session
        self._started = monotonic()
        self._in_round = False
        self._decided: set[str] = set()

    def note(self, event: events.Event) -> None:
        match event:
            case events.Progress("sent"):
                self._end_round("retried")
                self._in_round = True
            case events.Round(outcome=outcome):
                self._end_round(outcome)
            case events.Approval(id):
                self._decided.add(id)
            case events.ToolResult(id, name, is_error=is_error) if event.status != "waiting":
                result = "denied" if event.status == "denied" else "error" if is_error else "ok"
                # A name that the model or a page made up must not fill the label's cap.
                is_real = name in self._tools or not (
                    event.status == "not_run" or name in self._browsers
                )
                is_real |= id in self._decided  # it may be a delegate's
                self._metrics.count_tool_call(self._agent, name, is_real, result)
                if self._span is not None:
                    send_tool(self._span, self._agent, name if is_real else OTHER, event, result)
            case events.Done(outcome=ended) | events.Error(outcome=ended):
                self._end_round(ended or "error")
                self._metrics.count_turn(self._agent, ended or "error", monotonic() - self._started)
                if self._span is not None:
                    send_turn(self._span, self._agent, self._session, ended or Outcome.ERROR)

    def _end_round(self, outcome: str) -> None:
        if self._in_round:
            self._in_round = False
            self._metrics.count_round(self._agent, outcome)
