"""Turns an order or a capture into a script: the status, the bytes, and how the connection ends."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from typing import Literal

from lastword.drill.answers import Answer, answer_to
from lastword.drill.dialects.base import OVERLOADED, DrillDialect, Json, encode
from lastword.drill.faults import Fault
from lastword.drill.orders import BadRequest, Order
from lastword.drill.prefixes import read_prompt
from lastword.records.captures.capture import Capture
from lastword_auditor.wire import Ending

End = Literal["finish", "drop", "stall"]

ENDS: dict[Fault, End] = {Fault.RESET: "drop", Fault.STALL: "stall", Fault.PINGS: "stall"}
HTTP_ERRORS = {
    Fault.RATE_LIMIT: (429, "The drill's rate limit was reached."),
    Fault.SERVER_ERROR: (500, "The drill had an internal error."),
    Fault.UNAVAILABLE: (503, "The drill is unavailable."),
}
JSON = {"content-type": "application/json"}
PING_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Script:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    chunks: Iterable[bytes] = ()
    end: End = "finish"
    # Sent again and again during a stall.
    ping: bytes = b""
    # Seconds before the status line, and between chunks.
    delay: float = 0.0
    pause: float = 0.0
    waits: Sequence[float] = ()  # before each chunk, in place of `pause`


def write_script(dialect: DrillDialect, order: Order) -> tuple[Script, str]:
    """The reply to a request, and the outcome that an audit of it should give."""
    answer = _answer(dialect, order)
    calls_tool = order.fault is Fault.NONE and answer.tool
    outcome = "tool_use" if calls_tool else dialect.outcomes[order.fault]
    if order.fault is Fault.HANG:
        return Script(delay=math.inf, end="stall"), outcome
    if order.fault in HTTP_ERRORS:
        status, message = HTTP_ERRORS[order.fault]
        script = json_script(dialect.error(status, message), status)
        if order.fault is Fault.RATE_LIMIT:
            script.headers["retry-after"] = str(order.retry_after)
        return script, outcome
    if dialect.streamed:
        return _streamed(dialect, answer, order), outcome
    delay = order.pause * answer.tokens
    return replace(_unstreamed(dialect, answer, order.fault), delay=delay), outcome


def _answer(dialect: DrillDialect, order: Order) -> Answer:
    words_given = 0
    if order.prefix != "restart":
        prompt = read_prompt(dialect.request.body)
        dialect.input_tokens = prompt.words
        words_given = prompt.prefix_words if order.prefix == "continue" else 0
    answer = answer_to(order, dialect.tool, words_given)
    if answer.before and not dialect.has_leading_blocks:
        raise BadRequest("the drill has no reasoning or preamble in this dialect")
    return answer


def json_script(body: Json, status: int = 200) -> Script:
    data = encode(body)
    return Script(status, JSON | {"content-length": str(len(data))}, [data])


def _streamed(dialect: DrillDialect, answer: Answer, order: Order) -> Script:
    return Script(
        headers={"content-type": dialect.stream_type, "cache-control": "no-cache"},
        chunks=islice(_stream_chunks(dialect, answer, order), order.start, None),
        end=ENDS.get(order.fault, "finish"),
        ping=dialect.ping if order.fault is Fault.PINGS else b"",
        pause=order.pause,
    )


def _stream_chunks(dialect: DrillDialect, answer: Answer, order: Order) -> Iterator[bytes]:
    opening, closing = dialect.opening(answer), dialect.closing(answer)
    pieces = dialect.pieces(answer)
    events = chain(opening, (dialect.delta(answer, piece) for piece in pieces), closing)
    frames = (dialect.frame(event, index) for index, event in enumerate(events))
    before_last_word = len(opening) + len(pieces) + len(closing) - 1
    point = order.events_before_fault(before_last_word)

    yield from islice(frames, point)
    match order.fault:
        case Fault.CUT | Fault.RESET | Fault.STALL | Fault.PINGS:
            pass
        case Fault.CUT_MID_EVENT:
            yield _half(next(frames))
        case Fault.ERROR_EVENT:
            yield dialect.overload(point)
        case Fault.QUIET_ERROR:
            yield dialect.quiet_error(point)
        case _:
            yield from islice(frames, before_last_word - point)
            yield next(frames) + dialect.trailer(answer)


def _unstreamed(dialect: DrillDialect, answer: Answer, fault: Fault) -> Script:
    match fault:
        case Fault.CUT:
            return Script(headers=JSON)
        case Fault.CUT_MID_EVENT | Fault.RESET | Fault.STALL:
            half = _half(encode(dialect.whole(answer)))
            return Script(headers=JSON, chunks=[half], end=ENDS.get(fault, "finish"))
        case Fault.PINGS:
            return Script(headers=JSON, end="stall", ping=b"\n")
        case Fault.ERROR_EVENT:
            status = dialect.overload_status
            return json_script(dialect.error(status, OVERLOADED), status)
        case Fault.QUIET_ERROR:
            return json_script(dialect.whole_quiet_error())
        case _:
            return json_script(dialect.whole(answer), dialect.whole_status(answer))


def _half(frame: bytes) -> bytes:
    """The frame up to the middle of its JSON, which even a binary frame holds."""
    return frame[: (frame.index(b"{") + len(frame)) // 2]


_ENDS: dict[Ending, End] = {Ending.END_OF_BODY: "finish", Ending.CONNECTION_RESET: "drop"}
_NOT_REPLAYED = ("content-length", "content-encoding", "transfer-encoding", "date", "server")
_FIELD = re.compile(r"[\w-]+: [ -~]*", re.ASCII)


def script_of(capture: Capture, keeps_time: bool) -> Script:
    """Makes a failure from production a test."""
    capture.require_whole()
    head, end = capture.head, capture.end
    headers = {
        name: value
        for name, value in head.headers
        if name not in _NOT_REPLAYED and _FIELD.fullmatch(f"{name}: {value}")
    }
    chunks = [data for _, data in capture.chunks]
    if end.bad_encoding:
        headers["content-encoding"], packer = "gzip", zlib.compressobj(wbits=31)
        chunks = [packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) for data in chunks]
    ending = _ENDS.get(end.ending, "stall")  # the provider was still there, and said no more
    times = [head.at, *(at for at, _ in capture.chunks)]
    times.append(times[-1] if ending == "stall" else end.at)
    return Script(
        status=head.status,
        headers=headers | {"x-drill-outcome": re.sub(r"\W", "", end.outcome, flags=re.ASCII)},
        chunks=[*chunks, b"\xff" * 8 if end.bad_encoding else b""],
        end=ending,
        delay=head.at if keeps_time else 0,
        waits=[max(0, later - at) for at, later in pairwise(times)] if keeps_time else (),
    )
