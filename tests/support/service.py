"""A real `lastword serve`, in a process of its own, with its metrics and its log."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.support import forking

PATIENCE = 60


def eventually(condition, patience=PATIENCE):
    """The condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it never became true: {condition}"
        time.sleep(0.01)
    return value


class Service:
    """`upstream` replaces every built-in upstream, so that no test can reach a real provider.

    With an `Authority` as `tls`, it serves HTTPS. It asks for no token unless its settings have
    some, or it `is_plain`, as a user's first one is.
    """

    expects_tracebacks = False  # from a site's own code
    metrics_token = None  # in place of `token`, where that may change

    def __init__(self, *flags, upstream, config=None, env=None, tls=None, is_plain=False):
        self._folder = tempfile.TemporaryDirectory(prefix="lastword-test-")
        self.folder = Path(self._folder.name)
        if config is not None:
            (self.folder / "lastword.toml").write_text(config)
        flags = [*map(str, flags), *([] if is_plain else ["--open-access"])]
        self._flags = flags
        for name in BUILT_IN_UPSTREAMS:
            if not any(flag.startswith(f"{name}=") for flag in flags):
                flags += ["--upstream", f"{name}={upstream}"]
        self._env = os.environ | (env or {}) | (tls.issue(self.folder) if tls else {})
        self._verify = tls.client_context() if tls else True

    def measured(self, file, name):
        """One of the process's figures in /proc."""
        lines = Path(f"/proc/{self.process.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name))

    def __enter__(self):
        words, folder = ["serve", "--port", "0", *self._flags], self.folder
        self.process = forking.start(words, folder, self._env, folder / "out", folder / "err")
        try:
            self.url = eventually(self._announced_url)
            self._http = httpx.Client(base_url=self.url, timeout=PATIENCE, verify=self._verify)
            self._http.get("/healthz").raise_for_status()
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        return self

    def __exit__(self, *exc):
        self._http.close()
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            stderr = self.stderr
            self._folder.cleanup()
        assert self.expects_tracebacks or "Traceback" not in stderr, stderr

    def _announced_url(self):
        assert self.process.poll() is None, self.stderr
        found = re.search(r"listening on (https?://\S+),", self.stderr)
        return found and found[1]

    @property
    def stderr(self):
        return (self.folder / "err").read_text()

    @property
    def stdout(self):
        return (self.folder / "out").read_text()

    @cached_property
    def token(self):
        """As `lastword token` prints it."""
        command = [sys.executable, "-m", "lastword", "token", *self._flags]
        return subprocess.check_output(command, cwd=self.folder, env=self._env, text=True).strip()

    def metrics(self):
        reply = self._http.get("/metrics")
        if reply.status_code == 401:
            headers = {"x-lastword-token": self.metrics_token or self.token}
            reply = self._http.get("/metrics", headers=headers)
        return reply.raise_for_status().text

    def catch_up(self):
        """Returns once the service has read what was sent to it before, on any connection."""
        for _ in range(2):  # the first may be served ahead of it, in the same turn of the loop
            self._http.get("/healthz").raise_for_status()

    def one_by_one(self, chunks):
        """A reply's chunks, so that the service gets each in a read of its own."""
        for chunk in chunks:
            yield chunk
            self.catch_up()

    def records(self):
        """The log so far. It is written a moment after each reply."""
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    def record(self, reply):
        """The log line of a reply, or of a stream id."""
        wanted = reply if isinstance(reply, str) else reply.headers["x-lastword-stream-id"]

        def find():
            lines = self.stdout.split("\n")[:-1]
            return next((json.loads(line) for line in reversed(lines) if wanted in line), None)

        return eventually(find)

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.metrics())
        return [
            sample
            for family in families
            for sample in family.samples
            if sample.name == f"lastword_{name}" and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        """The sum of the series that have these labels: `total("outcomes_total", fault="none")`."""
        return sum(sample.value for sample in self.samples(name, **labels))
