"""Runs cells: a client, then Lastword or nothing, then providers of the cell's own.

`isolation.run` starts it, with the outside programs' paths and a list of cells.
"""

import asyncio
import json
import os
import resource
import sys
import traceback
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import pairwise
from time import monotonic

from lastword.drill.answers import PROSE
from tests.support.service import Service
from tests.twin.cells import DIRECT, RETRIES, Cell, Seen
from tests.twin.clients import CLIENTS
from tests.twin.clients.turn import NOTES_TEXT, Result
from tests.twin.provider import Provider
from tests.twin.troubles import DEADLINE, KEEP_BACK, TROUBLES, Trouble

# Some clients would go on without end. They are stopped after this many seconds or requests.
PATIENCE, MOST_REQUESTS = 40, 12
START_PATIENCE = 180
BATCH = 1200  # cells for one Lastword
NOWHERE = "http://127.0.0.1:1"


class Trial:
    def __init__(self, number, cell):
        self.cell, self.name = cell, f"cell{number}"
        self.client, self.trouble = CLIENTS[cell.client], TROUBLES[cell.trouble]
        self._ended = datetime.max.replace(tzinfo=UTC)
        self.provider = Provider(self.client, self.trouble)
        self.fallback = Provider(self.client, Trouble(), self.trouble.fallbacks_status)

    def config(self):
        """An upstream to itself, so that no cell spends another's retry budget."""
        if self.cell.route == DIRECT:
            return ""
        settings = {"base_url": self.provider.url, "mode": self.cell.mode}
        settings |= {f"{kind}_timeout": DEADLINE for kind in ("first_byte", "idle", "progress")}
        tables = {self.name: settings}
        settings["retries"] = RETRIES if "retries" in self.cell.route else 0
        if self.trouble.client_timeout:
            settings["keep_back_timeout"] = KEEP_BACK
        if "fallback" in self.cell.route:
            settings["fallbacks"] = [f"spare-{self.name}"]
            tables[f"spare-{self.name}"] = {"base_url": self.fallback.url}
        return "".join(
            f"[upstreams.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())
            for name, table in tables.items()
        )

    def url(self, service):
        return self.provider.url if self.cell.route == DIRECT else f"{service.url}/{self.name}"

    async def run(self, runner, service, log, starting):
        providers = (self.provider, self.fallback)
        for provider in providers:
            await provider.open()
        async with starting:  # a start is what takes the processor
            turn = asyncio.create_task(runner.turn(self.client, self.url(service), self.trouble))
            asked = asyncio.create_task(self.provider.first_request.wait())
            await asyncio.wait([turn, asked], timeout=START_PATIENCE, return_when="FIRST_COMPLETED")
        # On a busy machine, a short timeout may pass before a gateway has asked.
        is_started = self.provider.began or self.cell.route != DIRECT or self.trouble.client_timeout
        assert is_started, f"{self.cell} sent nothing: {turn.done() and turn.result()}"
        began = self.provider.began or monotonic()
        limit = began + PATIENCE
        most = MOST_REQUESTS * (2 if self.client.uses_socket else 1)  # Codex goes on over HTTP
        while not turn.done() and monotonic() < limit and self._requests(log) < most:
            await asyncio.wait([turn], timeout=0.5)
        result, seconds = turn.result() if turn.done() else None, monotonic() - began
        self._ended = datetime.now(UTC)
        turn.cancel()
        for provider in providers:
            provider.close()
        await asyncio.sleep(1)  # the log is written after each reply
        bodies = [body for provider in providers for body in provider.bodies]
        return Seen(
            reaction=self._reaction(result),
            text=result.text if result else "",
            errors=result.errors if result else "",
            seconds=round(seconds, 2),
            requests=self._requests(log),
            attempts=len(bodies),
            unstreamed=sum(provider.unstreamed for provider in providers),
            tool_runs=max((body.count(NOTES_TEXT.encode()) for body in bodies), default=0),
            posts=sum(provider.posts for provider in providers),
            chained=sum(provider.chained for provider in providers),
        )

    def _requests(self, log):
        return (
            len(self.provider.bodies)
            if self.cell.route == DIRECT
            else log.count(self.name, self._ended)
        )

    def _reaction(self, result: Result | None):
        if result is None:
            return "waits"
        if result.has_failed:
            return "raises"
        played = pairwise(sorted(self.provider.played + self.fallback.played))
        went_on = any(first and broke and not again for (_, first, broke), (_, again, _) in played)
        is_whole = PROSE in result.text and not went_on  # from a first reply that broke
        return "whole" if self.trouble.is_honest or is_whole else "silent"


class Log:
    """Lastword's own count of the requests that it got."""

    def __init__(self, file):
        self._file, self._rest, self._times = file, b"", defaultdict(list)

    def count(self, upstream, until):
        """A gateway may ask again once the providers are closed, which no provider counts."""
        *lines, self._rest = (self._rest + self._file.read()).split(b"\n")
        for record in map(json.loads, lines):
            is_refused_socket = record.get("method") == "GET" and record["status"] != 101
            if record.get("dialect") or (is_refused_socket and "/responses" in record["path"]):
                self._times[record["upstream"]].append(datetime.fromisoformat(record["time"]))
        return sum(time <= until for time in self._times[upstream])


async def run_batch(kind, cells, programs):
    trials = [Trial(*numbered) for numbered in enumerate(cells)]
    config = "".join(trial.config() for trial in trials)
    async with AsyncExitStack() as stack:
        # In a thread, or its start would hold up the providers of the other batches.
        service = await asyncio.to_thread(Service(upstream=NOWHERE, config=config).__enter__)
        stack.push_async_callback(asyncio.to_thread, service.__exit__)
        out = stack.enter_context((service.folder / "out").open("rb"))
        log, at_once, starting = Log(out), asyncio.Semaphore(kind.at_once), asyncio.Semaphore(2)
        urls = {trial.url(service): trial.client for trial in trials}

        async def run(trial):
            async with at_once:
                return trial.cell, await trial.run(runner, service, log, starting)

        async with kind(programs, urls) as runner:
            seen = dict(await asyncio.gather(*map(run, trials)))
        service.process.kill()  # it would wait for the clients that were given up
        return seen


async def main(programs, cells):
    kinds = defaultdict(list)
    for cell in cells:
        kinds[CLIENTS[cell.client].runner].append(cell)
    lanes, seen = asyncio.Semaphore(4), {}

    async def run(kind, cells):
        for start in range(0, len(cells), BATCH):
            async with lanes:
                seen.update(await run_batch(kind, cells[start : start + BATCH], programs))

    try:
        await asyncio.gather(*(run(*pair) for pair in kinds.items()))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # which ends all in the namespace, with no wait for any client
    return [asdict(seen[cell]) for cell in cells]


if __name__ == "__main__":
    with suppress(ValueError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
    given = json.load(sys.stdin)
    json.dump(asyncio.run(main(given["programs"], [*map(Cell._make, given["cells"])])), sys.stdout)
