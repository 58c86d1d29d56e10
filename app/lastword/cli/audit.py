"""`lastword audit`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from lastword.cli.saved_replies import MAX_CAPTURE_BYTES, read_saved_reply
from lastword.records.captures.capture import CaptureError, parse_capture
from lastword_auditor.wire import (
    DEFAULT_DIALECT,
    DIALECTS,
    SAYABLE,
    AuditorError,
    FinishCause,
    Outcome,
    Report,
    StreamAuditor,
)

ALL_WHOLE, NOT_WHOLE, CANNOT_JUDGE = 0, 1, 2
_KNOWN_TO_A_CAPTURE = (
    "dialect",
    "streamed",
    "choices",
    "token_limit",
    "offers_tools",
    "asks_for_audio",
    "asks_for_json",
    "resumes",
)

MEANINGS = {
    Outcome.COMPLETED: "the model finished",
    Outcome.TOOL_USE: "the model finished, and calls a tool",
    Outcome.PAUSED: "the model asks to be continued",
    Outcome.INCOMPLETE: "the model stopped before it had finished",
    Outcome.REFUSAL: "the model or a filter refused",
    Outcome.ERROR: "the provider reported an error",
    Outcome.CANCELLED: "the reply was cancelled",
    Outcome.TIMEOUT: "a deadline passed before the last word",
    Outcome.TRANSPORT_CLOSED: "the reply ends before its last word",
    Outcome.INVALID: "the reply breaks its protocol",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if every reply was successful, 1 if not, 2 if one could not be judged."
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a captured reply, or - for standard input")
    add("--dialect", type=str.lower, choices=DIALECTS, help="default: told from the events")
    add("--json", action="store_true", help="print one report a line, as JSON")
    add("--trust-done", action="store_true", help="take [DONE] as the last word")
    add(
        "--stop-reason",
        metavar="WORD=OUTCOME",
        type=_stop_reason,
        action="append",
        default=[],
        help="what a server's own stop reason means (repeatable)",
    )
    add("--strict", action="store_true", help="make loose framing an error")
    for flag, severity in (("--fail-on", "an error"), ("--tolerate", "a warning")):
        about = f"make this diagnostic {severity} (repeatable, or with commas)"
        add(flag, metavar="CODE", type=_codes, action="extend", default=[], help=about)

    add = parser.add_argument_group("what the request asked for").add_argument
    either = argparse.BooleanOptionalAction
    add("--streamed", action=either, help="a stream, or one JSON reply")
    add("--choices", metavar="N", type=int, help="how many choices")
    add("--token-limit", metavar="N", type=int, help="its limit on output tokens")
    add("--offers-tools", action="store_true", default=None, help="it offered tools")
    add("--asks-for-audio", action="store_true", default=None, help="it asked for spoken output")
    add("--asks-for-json", action="store_true", default=None, help="it asked for JSON")
    add("--resumes", action=either, help="it resumed a stream")


def run(args: argparse.Namespace) -> int:
    try:
        _auditor(DEFAULT_DIALECT.name, args)
    except AuditorError as error:
        print(f"lastword: {error}", file=sys.stderr)
        return CANNOT_JUDGE
    return max([_audit_file(name, args) for name in args.files])


def _audit_file(name: str, args: argparse.Namespace) -> int:
    try:
        report = _judge(_read(name), args)
    except (OSError, CaptureError, AuditorError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        print(f"lastword: can't judge {name}: {reason}", file=sys.stderr)
        return CANNOT_JUDGE
    if args.json:
        _show(json.dumps({"file": name, **report.to_dict()}))
    else:
        _show("\n  ".join(map(_printable, _describe(name, report))))
    return ALL_WHOLE if report.successful else NOT_WHOLE


def _judge(data: bytes, args: argparse.Namespace) -> Report:
    if capture := parse_capture(data):  # it knows its dialect, its request and its settings
        for name in _KNOWN_TO_A_CAPTURE:
            if getattr(args, name) is not None:
                flag = f"--{name.replace('_', '-')}"
                raise CaptureError(f"a capture knows its own request, so leave out {flag}")
        given = {
            name: getattr(args, name) for name in ("trust_done", "strict", "fail_on", "tolerate")
        }
        given["stop_reasons"] = dict(args.stop_reason)
        return capture.judge(**{name: value for name, value in given.items() if value})
    saved = read_saved_reply(data)
    dialect = args.dialect or saved.guess_dialect()
    return _auditor(dialect, args).feed(saved.body_in(dialect)).finish(status=saved.status)


def _auditor(dialect: str, args: argparse.Namespace) -> StreamAuditor:
    return StreamAuditor(
        dialect,
        trust_done=args.trust_done,
        stop_reasons=dict(args.stop_reason),
        strict=args.strict,
        fail_on=args.fail_on,
        tolerate=args.tolerate,
        streamed=args.streamed,
        choices=args.choices,
        token_limit=args.token_limit,
        offers_tools=bool(args.offers_tools),
        resumes=args.resumes,
        asks_for_audio=args.asks_for_audio,
        asks_for_json=args.asks_for_json,
    )


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # such as `| head`: the exit code must still cover every file
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _read(name: str) -> bytes:
    if name == "-":
        return sys.stdin.buffer.read(MAX_CAPTURE_BYTES + 1)
    with Path(name).open("rb") as file:
        return file.read(MAX_CAPTURE_BYTES + 1)


def _describe(name: str, report: Report) -> Iterator[str]:
    yield f"{name}: {report.outcome}: {_meaning(report)}"
    facts = {
        "dialect": report.dialect,
        "model": report.model,
        "events": report.event_count,
        "stop reason": report.stop_reason,
        "error": report.error_type,
        **{
            k.replace("_", " "): n
            for k, n in (asdict(report.usage) if report.usage else {}).items()
        },
    }
    yield ", ".join(f"{label} {value}" for label, value in facts.items() if value)
    for found in report.diagnostics:
        where = "" if found.index is None else f" at event {found.index} ({found.event_type})"
        yield f"{found.severity} {found.code}{where}: {found.details}"
    if report.dropped_diagnostics:
        yield f"and {report.dropped_diagnostics} more"


def _meaning(report: Report) -> str:
    has_no_word = report.terminal_event is None and report.error_type is None
    has_broken = report.finish_cause is FinishCause.TRANSPORT_ERROR
    if report.outcome is Outcome.ERROR and has_broken and has_no_word:
        return "the connection broke before the last word"
    return MEANINGS[report.outcome]


def _printable(text: str) -> str:
    """A model's name comes from the capture, and must not drive the terminal."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, errors="backslashreplace").decode(encoding)


def _codes(text: str) -> list[str]:
    return text.lower().replace(",", " ").split() or [text]


def _stop_reason(text: str) -> tuple[str, str]:
    word, _, outcome = map(str.strip, text.partition("="))
    if not word or outcome.lower() not in SAYABLE:
        raise argparse.ArgumentTypeError(f"expected WORD=OUTCOME, with one of {', '.join(SAYABLE)}")
    return word, outcome.lower()
