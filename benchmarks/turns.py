"""An agent's turn: the harness against pydantic-ai, and a hosted turn as its answer grows."""

import json
import subprocess
import sys

import httpx

from benchmarks import peers
from benchmarks.contenders import Field, check_audit
from benchmarks.figures import Figures
from benchmarks.load import BrokenStreamError
from benchmarks.processes import ROOT
from benchmarks.replies import MODEL, WORD, order

ANSWER_EVENTS = 500
LENGTHS = (10_000, 40_000)
_AGENT = (
    f'[agents.default]\nmodel = "openai/{MODEL}"\n[upstreams.openai]\ndialect = "openai-chat"\n'
)


async def agent_turns(figures: Figures, runs: int) -> None:
    theirs = peers.python_with("pydantic-ai", peers.PYDANTIC_AI) / "python"
    with Field() as field:
        ours = field.lastword("--open-access", settings=_AGENT)
        provider = f"http://127.0.0.1:{field.plain.port}/v1"
        _hosted_turn(ours.server.port, 100)
        for _ in range(runs):
            for name, python in (("the harness", sys.executable), ("pydantic-ai", theirs)):
                script = ROOT / "benchmarks" / "conversation.py"
                command = [python, "-P", script, name, provider, order(ANSWER_EVENTS), WORD]
                said = json.loads(subprocess.check_output(list(map(str, command))))
                if said["words"] != ANSWER_EVENTS or not said["tool_ran"]:
                    raise BrokenStreamError(f"{name}: {said}")
                figures.add("turn", name, said["seconds"] * 1e3)
            for length in LENGTHS:
                before = ours.server.cpu_seconds()
                _hosted_turn(ours.server.port, length)
                spent = ours.server.cpu_seconds() - before
                figures.add("hosted event", f"{length:,} events", spent / length * 1e6)
        check_audit(ours)


def _hosted_turn(port: int, length: int) -> None:
    url, body = f"http://127.0.0.1:{port}/api/chat", {"message": order(length)}
    reply = httpx.post(url, json=body, timeout=120, trust_env=False)
    done = json.loads(reply.text.rpartition("data: ")[2])
    if done["type"] != "done" or done["text"].count(WORD) != length:
        raise BrokenStreamError(f"a hosted turn ended in {done['type']}")
