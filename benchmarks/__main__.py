"""`python -m benchmarks`."""

import argparse
import re
import resource
from pathlib import Path

import uvloop

from benchmarks import auditor, extremes, relay, rescue, sockets, turns, upkeep
from benchmarks.figures import Figures
from benchmarks.plot import plot
from benchmarks.processes import ROOT
from benchmarks.report import report, socket_report

PARTS = {
    "peers": relay.side_by_side,
    "fresh": relay.fresh_processes,
    "rescue": rescue.healthy_events,
    "sockets": sockets.against_http,
    "many": extremes.many_streams,
    "large": extremes.large_streams,
    "silence": upkeep.after_silence,
    "scrape": upkeep.scrapes,
    "turns": turns.agent_turns,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="benchmarks", description="Compare Lastword with its peers."
    )
    add = parser.add_argument
    add(
        "--only",
        nargs="*",
        choices=PARTS,
        help="run these parts, and keep the others' last figures",
    )
    add("--runs", type=int, default=5)
    add("--corpus", type=Path, help="recorded streams, for the auditor's part")
    add("--write", action="store_true", help="put the figures into docs/performance.md")
    args = parser.parse_args()

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    saved = ROOT / ".tools" / "benchmarks.json"
    saved.parent.mkdir(exist_ok=True)
    if args.only is None:
        saved.unlink(missing_ok=True)
    figures = Figures(saved)
    for part in PARTS if args.only is None else args.only:
        uvloop.run(PARTS[part](figures, args.runs))
    if args.corpus:
        auditor.on_recordings(figures, args.runs, args.corpus)

    # The sockets' table needs no other part's figures, so it is renewed apart from them.
    sections = {}
    if args.only != ["sockets"] or args.corpus:
        sections["figures"] = report(figures)
    if args.only is None or "sockets" in args.only:
        sections["sockets"] = socket_report(figures)
    print(*sections.values(), sep="\n\n")
    if args.write:
        for name, tables in sections.items():
            _write(name, tables)
        if "figures" in sections:
            (ROOT / "docs" / "images" / "performance.svg").write_text(plot(figures))


def _write(section: str, tables: str) -> None:
    page = ROOT / "docs" / "performance.md"
    between = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"{tables}\n", page.read_text()))


if __name__ == "__main__":
    main()
