"""The tools of an MCP server, through the official `mcp` package."""

import asyncio
import hashlib
import importlib.util
import logging
import os
import re
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TextIO, TypeVar, assert_never
from urllib.parse import urlsplit

from lastword_harness.content.files import File
from lastword_harness.content.messages import Attachment
from lastword_harness.errors import HarnessError, NoResultError, NotRunError, ToolError
from lastword_harness.support.calling import call
from lastword_harness.support.redaction import hidden_from_logs, redact, secrets_of
from lastword_harness.tools.base import Tool, ToolContext, ToolSource, check_timeout
from lastword_harness.tools.endpoints import DOUBT, check_request
from lastword_harness.tools.mcp_connection import (
    Connection,
    OptionalListing,
    reason,
    was_not_sent,
    was_refused,
)
from lastword_harness.tools.results import ToolOutput, as_output, mention, redacted

if TYPE_CHECKING:
    from mcp import Client, types

T = TypeVar("T")

MAX_PAGES = 1000
MAX_LOG_LINE = 1 << 20  # characters that are redacted at a time
MAX_EVENT_BYTES = 64 << 20  # a result, with its files in base64
LISTING_TIMEOUT = 60  # seconds to start, connect and list, unless `timeout` is longer

logger = logging.getLogger(__name__)


class McpServer(ToolSource):
    """A `url` for streamable HTTP, or a `command` for stdio. It connects when a turn needs it.

    `only`, `needs_approval` and `read_only` take the server's own names. `timeout` is for each
    call. While an `optional` one is down, turns go on without its tools.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        prefix: str = "",
        only: Collection[str] | None = None,
        needs_approval: bool | Collection[str] = False,
        timeout: float | None = None,
        optional: bool = False,
        read_only: bool | Collection[str] = False,
        approvers: Mapping[str, Any] | None = None,
    ) -> None:
        if (url is None) == (command is None):
            raise HarnessError("McpServer needs either a url or a command")
        lists = {
            "command": command,
            "only": only,
            "needs_approval": needs_approval,
            "read_only": read_only,
        }
        for name, value in lists.items():
            if isinstance(value, str) or callable(value):
                raise HarnessError(f"McpServer: {name} must be a list of strings")
        if url is not None:
            check_request("McpServer", url, headers or {})
            if env or cwd:
                raise HarnessError("McpServer: env and cwd go with a command, not with a url")
        elif headers:
            raise HarnessError("McpServer: headers go with a url, not with a command")
        elif not command:
            raise HarnessError("McpServer: command is empty")
        check_timeout("McpServer", timeout)
        if importlib.util.find_spec("mcp") is None:
            raise HarnessError(
                'McpServer needs the mcp extra: pip install ".[mcp]" in the checkout'
            )
        self._url, self._headers = url, dict(headers or {})
        self._command = [os.fspath(word) for word in command or ()]
        self._env, self._cwd = dict(env or {}), os.fspath(cwd) if cwd else None
        self._secrets = secrets_of(url or "", self._headers | self._env, self._command)
        self._prefix, self._only, self._timeout = prefix, only, timeout
        self._needs_approval, self._read_only = needs_approval, read_only
        self.approvers = approvers
        self._patience = max(LISTING_TIMEOUT, timeout or 0)
        self.name = urlsplit(url).netloc.rpartition("@")[2] if url else self._command[0]
        self._connections: dict[asyncio.AbstractEventLoop, list[Connection]] = {}
        self._known: tuple[list[types.Tool], list[Tool]] | None = None
        self.optional = optional
        self._listing = OptionalListing(self.name, self._listed_tools) if optional else None

    @property
    def is_left_out(self) -> bool:
        """It is optional, and the latest turn went without its tools."""
        return self._listing is not None and self._listing.is_down

    async def tools(self) -> Sequence[Tool]:
        return await (self._listing.tools() if self._listing else self._listed_tools())

    async def _listed_tools(self) -> Sequence[Tool]:
        if not _import_client.cache_info().currsize:
            await call(_import_client)
        try:
            listed = await self._list()
        except Exception as error:
            problem = f"MCP server {self.name} gave no tools: {self._explain(error)}"
            raise ConnectionError(problem) from None
        if self._known is None or self._known[0] != listed:  # checking schemas is slow
            self._known = listed, await call(self._make_tools, listed)
        return self._known[1]

    async def aclose(self) -> None:
        if self._listing:
            await self._listing.aclose()
        connections = self._connections.pop(asyncio.get_running_loop(), [])
        await asyncio.gather(*(connection.aclose() for connection in connections))

    def _connection(self) -> Connection:
        """One for each event loop, as threads that call `ask_sync` have a loop each."""
        for ended in [loop for loop in list(self._connections) if loop.is_closed()]:
            self._connections.pop(ended, None)
        ours = self._connections.setdefault(asyncio.get_running_loop(), [])
        if not ours or ours[-1].is_retired:
            closing = [connection for connection in ours if not connection.is_closed]
            with hidden_from_logs(self._secrets):  # its task inherits that
                ours[:] = [*closing, Connection(self._connect, self._patience)]
        return ours[-1]

    async def _request(self, connection: Connection, send: Callable[["Client"], Awaitable[T]]) -> T:
        with hidden_from_logs(self._secrets):
            return await connection.request(send)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["Client"]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        if self._url is None:
            program, *args = self._command
            server = StdioServerParameters(command=program, args=args, env=self._env, cwd=self._cwd)
            with _redacted_stderr(self._secrets) as errors:
                async with Client(stdio_client(server, errors), cache=None) as client:
                    yield client
        else:
            # It reads certificates.
            async with await call(httpx2.AsyncClient, headers=self._headers, timeout=None) as http:
                transport = streamable_http_client(
                    self._url,
                    http_client=http,
                    keep_open_on_network_error=True,
                    max_sse_event_size=MAX_EVENT_BYTES,
                )
                async with Client(transport, cache=None) as client:
                    yield client

    async def _list(self, may_retry: bool = True) -> list["types.Tool"]:
        connection = self._connection()
        may_retry &= connection.has_opened
        try:
            async with asyncio.timeout(self._patience):
                return await self._request(connection, _all_pages)
        except Exception:
            connection.retire()
            if not may_retry:
                raise
        return await self._list(may_retry=False)  # it may have died since the last turn

    def _make_tools(self, listed: list["types.Tool"]) -> list[Tool]:
        offered = {spec.name: spec for spec in listed}
        asks, reads = (
            set(offered) if rule is True else set(rule or ())
            for rule in (self._needs_approval, self._read_only)
        )
        # A misspelt name must not leave a tool without its approval.
        named = {*(self._only or ()), *asks, *reads}
        if missing := sorted(named - offered.keys()):
            raise HarnessError(f"MCP server {self.name} has no tool called {', '.join(missing)}")
        tools = []
        for name, spec in offered.items():
            if self._only is not None and name not in self._only:
                continue
            try:
                tools.append(
                    Tool(
                        _valid_name(self._prefix + name),
                        spec.input_schema,
                        partial(self._call, name),
                        description=redact(spec.description or "", self._secrets),
                        needs_approval=name in asks,
                        read_only=name in reads,
                        approvers=self.approvers,
                        timeout=self._timeout,
                    )
                )
            except HarnessError as error:
                logger.warning("MCP server %s: left out %s", self.name, error)
        return tools

    async def _call(self, name: str, given: dict[str, Any], context: ToolContext) -> ToolOutput:
        try:
            result = await self._request(self._connection(), lambda c: c.call_tool(name, given))
        except Exception as error:  # never sent again: it may have been carried out
            words = f"The MCP call failed: {self._explain(error)}."
            if was_not_sent(error):
                raise NotRunError(words) from None
            if was_refused(error):
                raise ToolError(words) from None
            raise NoResultError(f"{words} {DOUBT}") from None
        # It may decode large files.
        output: ToolOutput = await call(lambda: redacted(_output_of(result), self._secrets))
        if result.is_error:
            raise ToolError(output.text or "The tool failed, and gave no reason.")
        return output

    def _explain(self, error: BaseException) -> str:
        return redact(reason(error), self._secrets).rstrip(".")


@cache
def _import_client() -> None:
    """It takes a second, so it is for a thread. Some of these it would import on first use."""
    for name in ("mcp", "httpx2", "httpcore2", "anyio._backends._asyncio"):
        with suppress(ImportError):  # then connecting says what is missing
            importlib.import_module(name)


@contextmanager
def _redacted_stderr(secrets: Sequence[str]) -> Iterator[TextIO]:
    """For a command, whose log is ours too. The thread ends when the command does."""
    reading, writing = os.pipe()

    def pass_on() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            while line := lines.readline(MAX_LOG_LINE):
                with suppress(OSError):  # not through `sys.stderr`, whose lock Python needs to exit
                    os.write(2, redact(line, secrets).encode(errors="replace"))

    threading.Thread(target=pass_on, name="mcp-stderr", daemon=True).start()
    with os.fdopen(writing, "w") as errors:
        yield errors


async def _all_pages(client: "Client") -> list["types.Tool"]:
    found, cursor = [], None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        found += page.tools
        if not (cursor := page.next_cursor):
            return found
    raise ValueError(f"its list of tools has over {MAX_PAGES} pages")


def _valid_name(name: str) -> str:
    """A changed name ends in a digest, so that `a.b` and `a_b` stay apart, in any process."""
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if valid == name and len(name) <= 64:
        return name
    return f"{valid[:57]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def _output_of(result: "types.CallToolResult") -> ToolOutput:
    """As a model reads it."""
    files: list[Attachment] = []
    lines = [_in_words(block, files) for block in result.content]
    if result.structured_content is not None and all(b.type != "text" for b in result.content):
        lines.append(as_output(result.structured_content).text)
    return ToolOutput("\n".join(lines), tuple(files))


def _in_words(block: "types.ContentBlock", files: list[Attachment]) -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[Link to {block.name}: {block.uri}]"
    if block.type == "image":
        return _attached(block.data, block.mime_type, None, files)
    if block.type == "audio":
        return f"[Not shown: {block.mime_type}]"
    if block.type == "resource":
        held = block.resource
        if hasattr(held, "text"):
            return held.text
        return _attached(held.blob, held.mime_type, str(held.uri), files)
    assert_never(block)


def _attached(data: str, media_type: str | None, name: str | None, files: list[Attachment]) -> str:
    try:
        return mention(File(f"data:;base64,{data}", name=name, media_type=media_type).part, files)
    except HarnessError:
        return f"[Not shown: {name or media_type}]"
