"""The tools and the context that a request brings. Both are a stranger's."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from lastword.chat.actions import not_shadowing
from lastword.net.errors import LimitError
from lastword.runtime.agents.hosted import HostedAgent
from lastword.settings import Settings
from lastword_harness import HarnessError, Tool
from lastword_harness.content.messages import well_formed
from lastword_harness.frontends.base import ChatRequest, dump
from lastword_harness.support.large_json import excess, is_brief
from lastword_harness.support.long_work import run_work
from lastword_harness.tools.checker import CheckError, CheckTimeoutError, check_schema

REMEMBERED_SCHEMAS = 10_000
# Digests. A page sends the same tools with every run, and need not queue behind a slow stranger.
_passed: OrderedDict[bytes, None] = OrderedDict()


@dataclass(frozen=True, slots=True)
class FromPage:
    tools: Sequence[Tool]
    context: str
    ignored: Sequence[str]  # fields of the request


async def take_from_page(
    request: ChatRequest, hosted: HostedAgent, settings: Settings, is_long: bool
) -> FromPage:
    """As much as this agent takes."""
    page = await run_work("chat", is_long, _read, request, hosted)
    if len(page.context) > (most := settings.max_message_length):
        words = f"the page's context is longer than max_message_length ({most} characters)"
        raise LimitError(413, "message_too_long", words, "max_message_length")
    await check_page_tools(page.tools, settings)
    return FromPage(not_shadowing(page.tools, hosted), page.context, page.ignored)


def _read(request: ChatRequest, hosted: HostedAgent) -> FromPage:
    takes_tools = request.tools_by_default if hosted.page_tools is None else hosted.page_tools
    return FromPage(
        tools=request.browser_tools() if takes_tools else (),
        context=well_formed(request.page_context()) if hosted.page_context else "",
        ignored=[
            *(["tools"] if request.has_tools and not takes_tools else ()),
            *(() if hosted.page_context else request.context_fields()),
            *request.ignored(),
        ],
    )


async def check_page_tools(tools: Sequence[Tool], settings: Settings) -> None:
    most, seconds = settings.max_schema_values, settings.schema_check_timeout
    if excess([tool.input_schema for tool in tools], most):
        words = f"tools: their schemas have more than max_schema_values ({most} JSON values)"
        raise LimitError(413, "request_too_large", words, "max_schema_values")
    try:
        async with asyncio.timeout(seconds):
            for index, tool in enumerate(tools):
                if problem := await _problem_with(tool, seconds):
                    raise HarnessError(f"tools.{index}: tool {tool.name}: {problem}")
    except (TimeoutError, CheckTimeoutError):
        words = f"tools: their schemas were not checked within schema_check_timeout ({seconds:g} s)"
        raise LimitError(503, "server_busy", words, "schema_check_timeout") from None


def _digest(tool: Tool) -> bytes:
    return hashlib.sha256(dump(tool.input_schema)).digest()


async def _problem_with(tool: Tool, seconds: float) -> str | None:
    digest = await run_work("chat", not is_brief(tool.input_schema), _digest, tool)
    try:
        if digest not in _passed and (problems := await check_schema(tool.input_schema, seconds)):
            return problems[0]
    except CheckTimeoutError:
        raise
    except CheckError as error:
        return f"input_schema can't be checked: {error}"
    _passed[digest] = None
    _passed.move_to_end(digest)
    while len(_passed) > REMEMBERED_SCHEMAS:
        _passed.popitem(last=False)
    return None
