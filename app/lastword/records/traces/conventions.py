"""What spans say, in OpenTelemetry's GenAI conventions. They hold no content."""

from lastword.records.origin import Attributes, Span
from lastword.records.record import AttemptRecord, Record
from lastword.records.summary import AttemptSummary, Stream
from lastword_auditor.wire import ANSWERS, DIALECTS, MAX_NAME_LENGTH, Outcome, Tokens
from lastword_harness import events

SCHEMA_URL = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev"  # of their v0.1.0
_NO_ERROR = ANSWERS | {Outcome.CANCELLED}


def send_request(span: Span, record: Record) -> None:
    """It covers all attempts, and only it has `gen_ai.usage`, so that no sum counts twice."""
    summary = record.summary
    for number, attempt in enumerate(record.attempts):
        if attempt.span is not None:
            attempt.span.send(record.method, _attempt(attempt, summary.attempts[number], number))
    name = record.method
    attributes = {
        "http.request.method": record.method,
        "url.path": record.path,
        "user_agent.name": record.client,
        "lastword.stream_id": record.id,
        "lastword.caller": record.caller,
        "lastword.mode": record.mode,
        "lastword.rescued": summary.rescued,
        "lastword.rescuable": summary.rescuable or None,
        "lastword.not_retried": summary.not_retried and summary.not_retried.value,
        "lastword.left_in_silence": summary.left_in_silence,
        "lastword.unpriced": summary.unpriced,
        **_ending(summary),
    }
    if rescue := summary.rescue:
        attributes |= {
            "lastword.rescue.method": rescue.method.value,
            "lastword.rescue.shown_bytes": rescue.shown_bytes,
            "lastword.rescue.dollars": rescue.dollars,
            "lastword.rescue.seconds": rescue.seconds,
        }
    if dialect := DIALECTS.get(record.dialect or ""):
        name = " ".join(filter(None, (dialect.operation, record.model)))
        last = record.attempts[record.delivered].report if record.attempts else None
        attributes |= {
            "gen_ai.operation.name": dialect.operation,
            "gen_ai.provider.name": dialect.provider,
            "gen_ai.request.model": record.model,
            "gen_ai.request.stream": record.streamed,
            "gen_ai.response.model": last.model if last else None,
            "gen_ai.response.finish_reasons": (summary.stop_reason,)
            if summary.stop_reason
            else None,
            **_usage(summary),
        }
    span.send(name, attributes)


def send_turn(span: Span, agent: str, session: str | None, outcome: Outcome) -> None:
    span.send(
        f"invoke_agent {agent}",
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            "gen_ai.conversation.id": session,
            "lastword.outcome": outcome.value,
            "error.type": None if outcome in _NO_ERROR else outcome.value,
        },
    )


def send_tool(turn: Span, agent: str, tool: str, call: events.ToolResult, result: str) -> None:
    """A call that did not run here, or not to its end, takes no time."""
    began, ended = call.times or (None, None)
    span = turn.child("INTERNAL", {}, began)
    span.stop(ended)
    span.send(
        f"execute_tool {tool}",
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.agent.name": agent,
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call.id[:MAX_NAME_LENGTH].encode(errors="replace").decode(),
            "lastword.result": result,
            "error.type": "tool_error" if result == "error" else None,
        },
    )


def _attempt(attempt: AttemptRecord, summary: AttemptSummary, number: int) -> Attributes:
    return {
        "http.request.resend_count": number or None,
        "lastword.rescue.method": attempt.rescue and attempt.rescue.value,
        "lastword.rescue.shown_bytes": attempt.shown_bytes if attempt.rescue else None,
        "lastword.model": attempt.model,
        "lastword.request_id": attempt.request_id,
        "lastword.diagnostics": tuple(summary.diagnostic_codes) or None,
        "lastword.first_content_seconds": attempt.first_content_seconds,
        "lastword.longest_gap_seconds": attempt.longest_gap_seconds,
        **_ending(summary),
    }


def _ending(summary: Stream | AttemptSummary) -> Attributes:
    outcome, status, error = summary.outcome, summary.status, summary.error_type
    if outcome is not None:
        error = None if outcome in _NO_ERROR else error or outcome.value
    elif status is not None and status >= 400:
        error = error or str(status)
    return {
        "http.response.status_code": status,
        "error.type": error,
        "lastword.upstream": summary.upstream,
        "lastword.outcome": outcome and outcome.value,
        "lastword.fault": summary.fault,
        "lastword.kind": summary.kind and summary.kind.value,
        "lastword.cost_dollars": summary.cost_dollars,
        "lastword.estimated": summary.estimated,
    }


def _usage(summary: Stream) -> Attributes:
    """The conventions want what providers reported, so estimates are left out."""
    reported = [each.tokens for each in summary.attempts if each.tokens and not each.estimated]
    if not reported:
        return {}
    tokens = sum(reported, Tokens())
    return {
        "gen_ai.usage.input_tokens": tokens.input,
        "gen_ai.usage.output_tokens": tokens.output,
        "gen_ai.usage.cache_read.input_tokens": tokens.cache_read or None,
        "gen_ai.usage.cache_write.input_tokens": tokens.cache_write or None,
        "gen_ai.usage.reasoning.output_tokens": tokens.reasoning or None,
    }
