"""`lastword drill`: a stand-in provider that breaks on request."""

import argparse
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lastword.drill.faults import TRANSIT_FAULTS, Fault
from lastword.drill.orders import READERS, BadRequest, Order, Orders, number_reader, read_fault
from lastword.drill.scripts import script_of
from lastword.drill.server import Drill, serve
from lastword.records.captures.capture import Capture, CaptureError, parse_capture

BACKLOG = 4096
# The flags that are a default for the header of the same name.
WISHES = {
    "after": ("EVENTS", "how many events come before the fault (default: half of them)"),
    "words": (None, "the length of an answer (default: %(default)s)"),
    "pause": ("SECONDS", "between events (default: %(default)s)"),
    "retry-after": ("SECONDS", "the Retry-After of a 429 (default: %(default)s)"),
    "reasoning": ("WORDS", "of reasoning before the answer (default: %(default)s)"),
    "preamble": ("WORDS", "of text before a tool call (default: %(default)s)"),
    "retry": ("same|different", "the answer that a retry gets (default: %(default)s)"),
    "prefix": ("restart|continue|pretend", "after a last assistant message (default: %(default)s)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add(
        "--port",
        type=_option(number_reader(int, 0, 65535)),
        default=8090,
        help="0 picks a free one (default: %(default)s)",
    )
    add(
        "--fault",
        type=_option(lambda names: [read_fault(name.strip()) for name in names.split(",")]),
        action="extend",
        help="break every request that names no fault; of several, each request draws one. "
        f"The faults: {', '.join(Fault)}",
    )
    add(
        "--rate",
        type=_option(number_reader(float, 0, 1)),
        help="break only this share of requests, from 0 to 1, each at a random point. "
        f"Without --fault, by one of: {', '.join(TRANSIT_FAULTS)}",
    )
    add("--seed", type=int, default=0, help="for the random choices (default: %(default)s)")
    for name, (metavar, about) in WISHES.items():
        usual = getattr(Order(), name.replace("-", "_"))
        add(f"--{name}", type=_option(READERS[name]), default=usual, metavar=metavar, help=about)
    add("--replay", metavar="FILE", type=_capture, help="answer every request with this capture")
    add("--no-wait", action="store_true", help="replay it without its pauses")


def run(args: argparse.Namespace) -> int:
    fields = [name.replace("-", "_") for name in WISHES]
    default = Order(**{field: getattr(args, field) for field in fields})
    if args.replay and (args.fault or args.rate):
        print("lastword drill: expected --replay or --fault and --rate, not both", file=sys.stderr)
        return 2
    replay = args.replay and script_of(args.replay, keeps_time=not args.no_wait)
    faults = args.fault or (TRANSIT_FAULTS if args.rate else ())
    ipv6 = ":" in args.host
    host = f"[{args.host}]" if ipv6 else args.host
    try:
        listener = socket.create_server(
            (args.host, args.port),
            family=socket.AF_INET6 if ipv6 else socket.AF_INET,
            backlog=BACKLOG,
        )
    except OSError as error:
        print(f"lastword drill: can't listen on {host}:{args.port}: {error}", file=sys.stderr)
        return 2
    with listener:
        print(f"The drill listens on http://{host}:{listener.getsockname()[1]}", flush=True)
        serve(Drill(Orders(default, faults, args.rate, args.seed), replay), listener)
    return 0


def _capture(name: str) -> Capture:
    try:
        if (capture := parse_capture(Path(name).read_bytes())) is None:
            raise CaptureError("expected a capture from /api/streams/{id}/capture")
        capture.require_whole()
    except (OSError, CaptureError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise argparse.ArgumentTypeError(f"{name}: {reason}") from None
    return capture


def _option(read: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return read(text)
        except BadRequest as mistake:
            raise argparse.ArgumentTypeError(str(mistake)) from None

    return convert
