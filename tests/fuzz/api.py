"""Runs schemathesis against a real service: `python -m tests.fuzz.api SECONDS [its flags]`.

Every upstream is the drill and the one tool does no I/O, so the service has nowhere else to go.
"""

import subprocess
import sys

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
KEYS = {f"{name}_API_KEY": "drill" for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def fuzz(seconds, *flags):
    with running_drill() as drill:
        config, keys = CONFIG.format(url=drill.url), KEYS | {"DRILL_KEY": "drill"}
        service = Service(upstream=drill.url, config=config, env=keys)
        (service.folder / "tools.py").write_text(TOOLS)
        with service:  # fails on leaving, if the service logged a traceback
            command = [sys.executable, "-m", "schemathesis.cli", "run"]
            command += [f"{service.url}/openapi.json", "--checks", ",".join(CHECKS)]
            command += ["--max-time", seconds, "--request-timeout", "10", "--max-redirects", "0"]
            done = subprocess.run([*command, "--continue-on-failure", *flags], cwd=service.folder)
            print("The drill saw:", drill.stats())
            return done.returncode


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m tests.fuzz.api SECONDS [schemathesis flags]")
    sys.exit(fuzz(*sys.argv[1:]))
