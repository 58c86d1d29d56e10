"""The tables in docs/performance.md."""

import math
import os
import platform
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import sockets
from benchmarks.extremes import LARGE
from benchmarks.figures import Figures
from benchmarks.relay import PEERS
from benchmarks.replies import SHAPES
from benchmarks.rescue import GUARD, KINDS
from benchmarks.turns import LENGTHS

OURS, PLAIN = "Lastword", "Lastword, plain"
NOT_SSE = ("ollama", "bedrock-converse")
_SIDE_BY_SIDE = {
    "event": "CPU for each event, µs",
    "request": "CPU for each short request, µs",
    "large request": "The same with a 200 kB prompt, µs",
    "first byte p50": "Added time to first byte, p50, ms",
    "first byte p99": "The same, p99, ms",
    "memory": "Memory for each open stream, kB",
    "idle memory": "Memory when idle, MB",
    "start": "Start-up, s",
}


def report(figures: Figures) -> str:
    median = figures.median
    peers = (
        [label, *(median(figure, name) for name in PEERS)]
        for figure, label in _SIDE_BY_SIDE.items()
    )
    kinds = [
        OURS,
        *(f"{OURS}, {dialect}" for dialect in list(SHAPES)[1:]),
        f"{OURS}, observe",
        PLAIN,
    ]
    events = (
        [
            name,
            median("event", name),
            _spread(figures.samples("event", name)),
            median("events in a read", name),
        ]
        for name in (*kinds, "nginx", "nginx, plain", "TensorZero", "Portkey", "LiteLLM")
    )
    alone = [
        [label, median(figure, name)]
        for label, figure, name in (
            ("CPU for each event with 100 streams, µs", "event, 100 streams", OURS),
            ("The same with 5,000, µs", "event, 5000 streams", OURS),
            ("The same with 5,000 and no TLS, µs", "event, 5000 streams", PLAIN),
            ("CPU for a scrape with 600 models and 1,000 callers, ms", "scrape", OURS),
            *((f"CPU for {name}, ms", f"{name}, CPU", "guard") for name in LARGE),
            ("The auditor, events a second", "events a second", "the auditor"),
            ("The official SDKs, events a second", "events a second", "the SDKs"),
            ("CPU for a tool conversation in the harness, ms", "turn", "the harness"),
            ("The same in pydantic-ai, ms", "turn", "pydantic-ai"),
            (
                "CPU for each event of a hosted turn, storage included, µs",
                "hosted event",
                f"{LENGTHS[1]:,} events",
            ),
        )
    ]
    tables = (
        _table(["", *PEERS], peers),
        _table(["target", "limit", "measured", ""], _targets(figures)),
        _table(
            ["one event, in chat unless named", "µs", "lowest to highest", "events in a read"],
            events,
        ),
        _table(["Lastword alone", ""], alone),
    )
    return "\n\n".join([_machine(len(figures.samples("event", OURS))), *tables])


def socket_report(figures: Figures) -> str:
    rows, verdicts = [], []
    for comparison in sockets.COMPARISONS:
        figure = comparison.figure
        http = figures.samples(figure, sockets.HTTP)
        for name in comparison.ways:
            # Run by run, since each pair of samples was taken at the same time.
            ratios = [a / b for a, b in zip(figures.samples(figure, name), http, strict=True)]
            ratio = statistics.median(ratios)
            costs = (figures.median(figure, each) for each in (name, sockets.HTTP))
            rows.append([f"{figure}{name}", *costs, ratio, _spread(ratios)])
            if comparison.limit and name == sockets.PLAIN:
                limit = comparison.limit
                verdicts.append([f"{figure}, against SSE", limit, ratio, _verdict(ratio, limit)])
    idle = (
        [f"{sockets.IDLE}{name}", figures.median(sockets.IDLE, name)] for name in sockets.IDLERS
    )
    tables = (
        _table(["target", "limit", "measured", ""], verdicts),
        _table(["CPU", "socket, µs", "HTTP, µs", "ratio", "lowest to highest"], rows),
        _table(["memory", "kB"], idle),
    )
    return "\n\n".join([_machine(len(http)), *tables])


def _machine(runs: int) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores, Linux, "
        f"Python {platform.python_version()}. Medians of {runs} runs."
    )


def _targets(figures: Figures) -> Iterator[list[str]]:
    median = figures.median

    def ratio(figure: str, other: str, ours: str = OURS) -> float:
        return median(figure, ours) / median(figure, other)

    def worst(ending: str) -> float:
        return max(
            median(f"{name}, {ending}", mode) for name in LARGE for mode in ("observe", "guard")
        )

    def crowding(name: str) -> float:
        return median("event, 5000 streams", name) / median("event, 100 streams", name)

    short, long = (f"{length:,} events" for length in LENGTHS)
    for label, limit, value in (
        ("An event, against nginx", 1.8, ratio("event", "nginx")),
        ("An event, against TensorZero", 0.85, ratio("event", "TensorZero")),
        ("An event, against Portkey", 1 / 2, ratio("event", "Portkey")),
        ("An event, against LiteLLM", 1 / 10, ratio("event", "LiteLLM")),
        ("A request, against nginx", 3, ratio("request", "nginx")),
        ("A request, against TensorZero", 1 / 3, ratio("request", "TensorZero")),
        ("A request, against Portkey", 1 / 4, ratio("request", "Portkey")),
        ("A request, against LiteLLM", 1 / 50, ratio("request", "LiteLLM")),
        ("A 200 kB request, against Portkey", 1 / 4, ratio("large request", "Portkey")),
        ("A 200 kB request, against LiteLLM", 1 / 50, ratio("large request", "LiteLLM")),
        ("Added time to first byte, against LiteLLM", 1 / 20, ratio("first byte p50", "LiteLLM")),
        ("An event in `guard`, against `observe`", 1.15, ratio("event", f"{OURS}, observe", OURS)),
        *(
            (f"{label} in {name}, against {GUARD}", 1.15, ratio(figure, GUARD, name))
            for figure, label in (
                ("healthy event", "An event"),
                ("unpaced event", "An unpaced one"),
            )
            for name in KINDS
        ),
        *(
            (f"An event in `{name}`, against chat", 1.15, ratio("event", OURS, f"{OURS}, {name}"))
            for name in NOT_SSE
        ),
        ("MB when idle", 70, median("idle memory", OURS)),
        (
            "New TLS handshakes after 30 s, with `pool_idle_timeout = 55`",
            0,
            median("handshakes after silence", OURS),
        ),
        ("kB for each of 5,000 streams", 100, median("memory, 5000 streams", OURS)),
        ("The same with no TLS", 40, median("memory, 5000 streams", PLAIN)),
        ("An event with 5,000 streams, against 100", 1.5, crowding(OURS)),
        ("The same with no TLS", 1.5, crowding(PLAIN)),
        (
            "The auditor's time, against the SDKs'",
            1 / 10,
            ratio("events a second", "the auditor", "the SDKs"),
        ),
        (
            "A huge event, request or stream, against one half its size (linear is 2)",
            2.5,
            worst("growth"),
        ),
        ("ms for which it stalls another stream, at worst", 100, worst("stall")),
        (
            "A turn in the harness, against pydantic-ai",
            1,
            ratio("turn", "pydantic-ai", "the harness"),
        ),
        (
            f"An event of a hosted turn of {long}, against {short}",
            1.25,
            ratio("hosted event", short, long),
        ),
    ):
        yield [label, _ratio(limit).removesuffix(".0"), _ratio(value), _verdict(value, limit)]


def _verdict(value: float, limit: float) -> str:
    return "not run" if math.isnan(value) else "met" if value <= limit else "**missed**"


def number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return (
        f"{value:,.0f}"
        if abs(value) >= 20
        else f"{value:.1f}"
        if abs(value) >= 3
        else f"{value:.2f}"
    )


def _ratio(value: float) -> str:
    return f"1/{number(1 / value)}" if 0 < value < 0.3 else number(value)


def _spread(samples: Sequence[float]) -> str:
    return f"{number(min(samples))} to {number(max(samples))}" if samples else "-"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [
        [number(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in rows
    ]
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *cells))
