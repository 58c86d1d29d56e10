"""Starts a drill and a proxy in front of it, each as the command that a user would run."""

import asyncio
import os
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from lastword.cli.demo import agents
from lastword.cli.demo.traffic import PATIENCE_SECONDS, UPSTREAMS

IDLE_SECONDS = 1
STOP_SECONDS = 3
WORD_SECONDS = 0.06  # slow enough to watch on the chat page


class DemoFailed(Exception):
    pass


@dataclass(frozen=True)
class Child:
    name: str
    process: asyncio.subprocess.Process
    messages: Path

    async def line(self) -> str:
        """The next line of its output."""
        assert self.process.stdout is not None
        try:
            # On Python 3.11, `wait_for` loses a cancellation that comes together with the line.
            async with asyncio.timeout(PATIENCE_SECONDS):
                line = await self.process.stdout.readline()
        except TimeoutError:
            raise self.failure(f"printed nothing for {PATIENCE_SECONDS} s") from None
        if not line:
            raise self.failure("stopped")
        return line.decode()

    def failure(self, what: str) -> DemoFailed:
        said = self.messages.read_text(encoding="utf-8", errors="replace")[-2000:]
        return DemoFailed(f"`lastword {self.name}` {what}.\n{said}".rstrip())


@asynccontextmanager
async def proxy_and_drill(client: httpx.AsyncClient) -> AsyncIterator[tuple[str, Child]]:
    """The URL and the process of a proxy, all of whose upstreams are one drill."""
    # A working directory of its own, for the demo's lastword.toml and its database.
    with TemporaryDirectory(prefix="lastword-demo-") as scratch:
        Path(scratch, "lastword.toml").write_text(agents.SETTINGS, encoding="utf-8")
        async with _child(Path(scratch), "drill", "--port=0", f"--pause={WORD_SECONDS}") as drill:
            drill_url = (await drill.line()).split()[-1]
            port = _free_port()
            flags = [f"--port={port}", f"--idle-timeout={IDLE_SECONDS}", "--open-access"]
            flags += [f"--upstream={name}={drill_url}" for name in sorted({*UPSTREAMS.values()})]
            async with _child(Path(scratch), "serve", *flags) as proxy:
                url = f"http://127.0.0.1:{port}"
                await _until_healthy(client, url, proxy)
                yield url, proxy


@asynccontextmanager
async def _child(directory: Path, name: str, *flags: str) -> AsyncIterator[Child]:
    messages = directory / f"{name}.log"
    with messages.open("wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "lastword", name, *flags),
            cwd=directory,
            env={key: value for key, value in os.environ.items() if not _is_setting(key.upper())},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=stderr,
        )
    try:
        yield Child(name, process, messages)
    finally:
        try:
            with suppress(TimeoutError):
                _signal(process, signal.SIGTERM)
                await asyncio.wait_for(process.communicate(), STOP_SECONDS)
        finally:
            _signal(process, getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has none
            await process.communicate()


def _signal(process: asyncio.subprocess.Process, number: int) -> None:
    """The process's own methods would reap one that Ctrl-C has just ended, and asyncio complain."""
    if process.returncode is None:
        with suppress(OSError):
            os.kill(process.pid, number)


def _is_setting(variable: str) -> bool:
    """The user's own keys included: the drill needs none."""
    prefixes, suffixes = ("LASTWORD_", "PROMETHEUS_"), ("_PROXY", "_API_KEY")
    return variable.startswith(prefixes) or variable.endswith(suffixes)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _until_healthy(client: httpx.AsyncClient, url: str, proxy: Child) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while proxy.process.returncode is None:
                with suppress(httpx.TransportError):
                    if (await client.get(f"{url}/healthz")).is_success:
                        return
                await asyncio.sleep(0.1)
    raise proxy.failure("did not start")
