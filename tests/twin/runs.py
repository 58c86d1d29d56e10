"""Runs cells beside their twins, where nothing but loopback can be reached."""

import fcntl
import os
import subprocess
import sys
from collections import defaultdict

from tests.conftest import PROXY_VARIABLES
from tests.support import isolation, node, programs
from tests.twin.cells import Seen
from tests.twin.clients import workers
from tests.twin.verdict import unexcused

FRAMEWORKS = workers.HERE / "frameworks"
ROUNDS = 4


def run_once(cells, timeout=None):
    payload = {"programs": _programs(), "cells": cells}
    results = isolation.run("tests.twin.rig", payload, timeout)
    return {cell: Seen(**seen) for cell, seen in zip(cells, results, strict=True)}


class Runs:
    """Clients wait for random times, and a busy machine delays them. So a cell that looks worse is
    run again with its twin, and is worse only if each of its runs is, beside each of the twin's.
    """

    def __init__(self, cells, timeout=None):
        self.seen = defaultdict(list)
        self.worse = cells
        for _ in range(ROUNDS):
            twins = dict.fromkeys(cell.twin for cell in self.worse)
            for cell, seen in run_once([*twins, *self.worse], timeout).items():
                self.seen[cell].append(seen)
            if not (worse := [cell for cell in self.worse if self.harms(cell)]):
                break
            self.worse = worse
        self.worse = worse

    def harms(self, cell):
        pairs = [(seen, direct) for seen in self.seen[cell] for direct in self.seen[cell.twin]]
        return min((unexcused(cell, *pair) for pair in pairs), key=len)

    def harms_at_first(self, cell):
        return ", ".join(unexcused(cell, self.seen[cell][0], self.seen[cell.twin][0]))

    def explain(self, cell):
        def line(name, seen):
            said = " ".join((seen.errors or seen.text).split())[-160:]
            return (
                f"\n    {name}: {seen.reaction}, {seen.requests} requests, {seen.seconds} s: {said}"
            )

        lines = line("through", self.seen[cell][-1]) + line("direct", self.seen[cell.twin][-1])
        return f"{cell}: {', '.join(self.harms(cell))}{lines}"


def _programs():
    node.ready(node.AGENTS)
    paths = {name: programs.require(name) for name in ("java", "go", "chromium")}
    return paths | {"node": node.ready(), "frameworks": str(_frameworks())}


def _frameworks():
    """Their Python, once they are installed."""
    command = [programs.require("uv"), "sync", "--locked", "--quiet", "--compile-bytecode"]
    variables = os.environ | PROXY_VARIABLES | {"UV_PROJECT_ENVIRONMENT": ".venv"}
    with (FRAMEWORKS / "uv.lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be installing
        subprocess.run(
            [*command, "--python", sys.executable], cwd=FRAMEWORKS, env=variables, check=True
        )
    return FRAMEWORKS / ".venv" / "bin" / "python"
