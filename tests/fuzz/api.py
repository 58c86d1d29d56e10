"""Runs schemathesis against a real service: `python -m tests.fuzz.api SECONDS [its flags]`.

Every upstream is the drill and the one tool does no I/O, so the service has nowhere else to go.
"""

import os
import subprocess
import sys
from pathlib import Path

import tests.conftest  # noqa: F401 (removes the machine's keys, proxies and settings)
from tests.support.drill import running_drill
from tests.support.service import Service

CONFIG = """
[upstreams.local]
base_url = "{url}"
api_key_env = "DRILL_KEY"

[agents.default]
model = "local/drill"
tools = ["tools.py:lookup"]
"""
TOOLS = "def lookup(order: str) -> str:\n    return 'shipped'\n"
HOOKS = {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("api_hooks.py"))}
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def fuzz(seconds, *flags):
    with running_drill() as drill:
        config = CONFIG.format(url=drill.url)
        service = Service(upstream=drill.url, config=config, env={"DRILL_KEY": "drill"})
        (service.folder / "tools.py").write_text(TOOLS)
        with service:  # fails on leaving, if the service logged a traceback
            command = [sys.executable, "-m", "schemathesis.cli", "run"]
            command += [f"{service.url}/openapi.json", "--checks", ",".join(CHECKS)]
            command += ["--max-time", seconds, "--request-timeout", "10", "--max-redirects", "0"]
            command += ["--continue-on-failure", *flags]
            done = subprocess.run(command, cwd=service.folder, env=os.environ | HOOKS)
            print("The drill saw:", stats := drill.stats())
            assert stats["outcomes"].get("tool_use"), "no request got as far as the agent's tool"
            return done.returncode


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m tests.fuzz.api SECONDS [schemathesis flags]")
    sys.exit(fuzz(*sys.argv[1:]))
