"""What a client is, what it is asked to do, and what comes of it."""

import asyncio
import os
import re
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx

from tests.support.ports import free_port
from tests.support.programs import ROOT
from tests.twin.reasoned import WRITERS
from tests.twin.troubles import Part

KEY, NOTE = "unused", "note.txt"
# A tool's result, or the second question: a request that holds it asks for the second reply.
NOTES_TEXT = "The parcel is at the depot."
FURTHER_PROMPT = "Say that again"


QUIET = {
    "DO_NOT_TRACK": "1",
    "GOTELEMETRY": "off",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOG": "CRITICAL",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


class Tool(NamedTuple):
    name: str
    arguments: dict


class Result(NamedTuple):
    text: str
    errors: str
    has_failed: bool


@dataclass(frozen=True)
class Client:
    runner: type
    package: str
    dialect: str  # the drill's name for it
    tool: Tool | None = None  # which the first reply calls
    always_streams: bool = True
    follows_up: bool = False  # it can ask a second question, on the provider's state
    resumes: bool = False
    uses_socket: bool = False

    def meets(self, trouble):
        return (
            (trouble.streamed or not self.always_streams)
            and (self.uses_socket or not trouble.needs_socket)
            and (self.resumes or not trouble.has_checkpoint)
            and bool(self.tool or self.follows_up or not trouble.needs_two_replies)
            and (self.dialect in WRITERS or not trouble.part)
            and bool(self.tool or trouble.part is not Part.CALL)
            # Gemini sends a call as one event.
            and (self.dialect != "gemini" or trouble.part is not Part.CALL or not trouble.is_slow)
        )


class Runner:
    """Runs the turns of one kind of client. `urls` has the client for each base URL to come."""

    at_once = 250

    def __init__(self, programs, urls):
        self.programs, self.urls = programs, urls

    async def __aenter__(self):
        self.stack = AsyncExitStack()
        self.folder = Path(self.stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        return self

    async def __aexit__(self, *exc):
        await self.stack.aclose()

    async def turn(self, client, url, trouble) -> Result:
        raise NotImplementedError

    async def start(self, command, variables=None, stdout=asyncio.subprocess.DEVNULL):
        """A process that lasts as long as this runner."""
        given = {"HOME": str(self.folder), "PATH": os.defpath, "PYTHONPATH": str(ROOT)}
        options = {"env": QUIET | given | (variables or {}), "cwd": self.folder, "process_group": 0}
        stdin = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, stdin=stdin, stdout=stdout, **options
        )
        self.stack.callback(kill, process)
        return process

    async def serve(self, command, path, variables=None):
        """The URL of a server that takes `--port`, once it answers at this path."""
        port = free_port()
        process = await self.start([*command, "--port", str(port)], variables)
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as http:
            while process.returncode is None:
                with suppress(httpx.TransportError):
                    await http.get(path)
                    return f"http://127.0.0.1:{port}"
                await asyncio.sleep(0.5)
        raise RuntimeError(f"{command} did not start")


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def name_of(url):
    return re.sub(r"\W", "-", url)
