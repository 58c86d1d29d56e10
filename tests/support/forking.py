"""Runs the `lastword` command in a process of its own.

Most of a start goes on imports. So the quick tier forks from a process that has done them.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys

from tests.support import programs

PRELOADED = [
    *("lastword.cli.serve", "lastword.cli.drill", "lastword.process.application", "uvloop"),
    *("alembic.command", "sqlalchemy.dialects.sqlite", "genai_prices.data", "jwt"),
    *("pytest", __name__),  # multiprocessing imports them in each child
]


def start(words, cwd, env, out, err):
    """A `Popen`, or something like one. `out` and `err` are paths."""
    with out.open("wb") as stdout, err.open("wb") as stderr:
        has_workers = "--workers" in words and words[words.index("--workers") + 1] != "1"
        needs_own_start = has_workers or env.get("PYTHONPATH") != os.getenv("PYTHONPATH")
        if programs.in_quick_tier and sys.platform == "linux" and not needs_own_start:
            return _Forked(words, cwd, env, out, err)
        command = [sys.executable, "-m", "lastword", *words]
        return subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=cwd, env=env)


class _Forked:
    def __init__(self, *how):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        self._process = context.Process(target=_run, args=how)
        self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("lastword", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(words, cwd, env, out, err):
    """As `python -m lastword` would."""
    from lastword.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((out, err), 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv[:], sys.path[0] = ["lastword", *words], str(cwd)
    try:
        sys.exit(main())
    finally:
        atexit._run_exitfuncs()
