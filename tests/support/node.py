"""Runs the scripts of tests/node, with the npm packages that are pinned there."""

import fcntl
import functools
import hashlib
import json
import os
import subprocess
from pathlib import Path

from tests.conftest import PROXY_VARIABLES
from tests.support import programs

FOLDER = programs.ROOT / "tests" / "node"
# Sets of their own, since they are large and few tests need them.
AGENTS, FRONTENDS = FOLDER / "agents", FOLDER / "frontends"
OLDEST = 22


def run(script, payload=None, timeout=120):
    """Gives a script `payload` as JSON on its stdin, and returns the JSON on its stdout."""
    return json.loads(output(script, json.dumps(payload), timeout))


def output(script, given, timeout=120):
    return _output([ready(), script], input=given, timeout=timeout)


def version(package, folder=FOLDER):
    """The installed version of an npm package."""
    ready(folder)
    return json.loads((folder / "node_modules" / package / "package.json").read_text())["version"]


@functools.cache
def ready(folder=FOLDER):
    """Node's path, once the packages are installed. Without a recent Node the test skips."""
    node = programs.require("node")
    found = _output([node, "--version"]).strip()
    if int(found.removeprefix("v").split(".")[0]) < OLDEST:
        programs.missing(f"needs Node {OLDEST} or newer, and {node} is {found}")
    _install(node, folder)
    return node


def _install(node, folder):
    # `npm ci` empties node_modules first, so an install that was interrupted leaves no stamp.
    stamp = folder / "node_modules" / ".installed"
    with (folder / "package-lock.json").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another pytest may be installing
        wanted = hashlib.sha256(lock.read() + (folder / "package.json").read_bytes()).hexdigest()
        if stamp.exists() and stamp.read_text() == wanted:
            return
        # npm is itself a script, which takes the first `node` on the path.
        path = os.pathsep.join([str(Path(node).parent), *os.get_exec_path()])
        command = [programs.require("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        _output(command, folder, env={**os.environ, **PROXY_VARIABLES, "PATH": path})
        stamp.write_text(wanted)


def _output(command, folder=FOLDER, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stderr}"
    return done.stdout
