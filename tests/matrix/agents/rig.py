"""Runs trials: a client, then Lastword or nothing, then a provider that plays the drill's replies.

`isolation.run` starts it, with the path of Node and a list of trials.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from lastword.drill.answers import OfferedTool
from lastword.drill.dialects import DIALECTS
from lastword.drill.dialects.base import DrillRequest
from lastword.drill.faults import Fault
from lastword.drill.orders import Order
from lastword.drill.scripts import write_script
from tests.matrix.agents.clients import CLIENTS, NOTE
from tests.matrix.agents.trials import CASES, NOTES_TEXT, RETRIES, Seen, Trial
from tests.support.service import Service, eventually
from tests.support.upstream import Reply, Upstream

PATIENCE = 300  # for one trial
AT_ONCE = 3


class Provider(Upstream):
    """The drill would call the first tool on offer, which for a coding agent may be anything."""

    def __init__(self, trial):
        super().__init__()
        self.agent, self.case = CLIENTS[trial.client], CASES[trial.case]
        self.tries = 0  # at the reply that the case is about
        self.script(self.reply)

    def reply(self, request):
        agent, case = self.agent, self.case
        path, _, query = request.target.decode().partition("?")
        dialect = DIALECTS[agent.dialect](DrillRequest(path, query, request.body))
        is_call = dialect.tool is not None
        if is_call:
            fixed = {name: {"const": value} for name, value in agent.arguments.items()}
            dialect.tool = OfferedTool(agent.tool, {"properties": fixed, "required": list(fixed)})
        order = Order()
        if is_call == case.hits_call:
            self.tries += 1
            order = Order(fault=Fault.CUT if self.tries <= case.cuts else Fault.NONE)
        script, _ = write_script(dialect, order)
        return Reply(script.chunks, script.status, script.headers, pause=case.pause)


def run(trial, provider, service, node):
    def records():
        return [record for record in service.records() if record["upstream"] == trial.name]

    def requests():
        return len(provider.requests if trial.route == "direct" else records())

    url = provider.url if trial.route == "direct" else f"{service.url}/{trial.name}"
    with tempfile.TemporaryDirectory(prefix="lastword-agent-") as folder:
        home, work, out = (Path(folder, name) for name in ("home", "work", "out"))
        home.mkdir()
        work.mkdir()
        (work / NOTE).write_text(NOTES_TEXT)
        command, variables = provider.agent.set_up(url, home, provider.case.clients_settings)
        path = os.pathsep.join([str(Path(node).parent), os.defpath])
        variables |= {"HOME": home, "PWD": work, "TMPDIR": folder, "PATH": path, "NO_COLOR": "1"}
        with out.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, cwd=work, env=variables, process_group=0, **streams)
        status = _wait(process, lambda: requests() >= provider.agent.stop_at)
        printed = out.read_text(errors="replace")
    if status is not None and trial.route != "direct":  # the log is written after each reply
        eventually(lambda: sum(len(r["attempts"]) for r in records()) >= len(provider.requests))
    return Seen(
        status=status,
        printed=printed,
        requests=requests(),
        tool_runs=provider.requests[-1].body.count(NOTES_TEXT.encode()) if provider.requests else 0,
        outcomes=[record["outcome"] for record in records()],
    )


def _wait(process, has_gone_on_enough):
    """Its exit status, or None if it had to be stopped."""
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and not has_gone_on_enough() and time.monotonic() < deadline:
        time.sleep(0.2)
    status = process.poll()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return status


def config_of(trial, provider):
    settings = {"base_url": provider.url, "mode": trial.route, **provider.case.settings}
    if trial.route == "hold":
        settings |= {"retries": RETRIES, "retry_backoff": 0.01, "retry_budget": 20}
    lines = [
        f"[upstreams.{trial.name}]",
        *(f"{key} = {value!r}" for key, value in settings.items()),
    ]
    return "\n".join([*lines, ""])


def main(node, trials):
    with ExitStack() as stack:
        providers = {
            trial: stack.enter_context(Provider(trial)) for trial in map(Trial._make, trials)
        }
        config = "".join(
            config_of(*pair) for pair in providers.items() if pair[0].route != "direct"
        )
        unused = stack.enter_context(Upstream())
        service = stack.enter_context(Service(upstream=unused.url, config=config))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            runs = [pool.submit(run, *pair, service, node) for pair in providers.items()]
        return [asdict(done.result()) for done in runs]


if __name__ == "__main__":
    json.dump(main(**json.load(sys.stdin)), sys.stdout)
