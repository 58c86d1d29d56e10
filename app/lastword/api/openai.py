"""/api/openai/v1: each agent as a model, for any OpenAI client."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from lastword.api.bodies import reading_json
from lastword.api.context import chat_user, config_of, holding_memory, identify, share_of
from lastword.api.errors import errors, or_json
from lastword.api.ignored import IgnoredFieldsWarner
from lastword.api.replies import json_reply
from lastword.chat.actions import check_message, not_shadowing
from lastword.chat.event_stream import EventStream, with_ending
from lastword.chat.host import Host, agent_for, agents_for
from lastword.chat.page_tools import check_page_tools
from lastword.chat.sessionless import Job
from lastword.chat.store.rows import Numbered
from lastword.chat.whole_reply import unless_left
from lastword.runtime.agents.hosted import HostedAgent
from lastword.runtime.service import Service
from lastword.settings import Settings
from lastword_harness import HarnessError, Tool, events
from lastword_harness.frontends.openai.reply import OpenAiReply, error_body
from lastword_harness.frontends.openai.request import OpenAiRequest
from lastword_harness.support.long_work import run_work
from lastword_harness.tools.base import UncheckedTool
from lastword_harness.tools.output import NAME as RESULT_TOOL

_COMPLETION: dict[int | str, Any] = {
    200: {
        "description": "A chat completion, or its chunks.",
        "content": {
            "application/json": {"schema": {"type": "object"}},
            "text/event-stream": {"schema": {"type": "string"}},
        },
    }
}
_NO_RETRY = {"x-should-retry": "false"}  # the turn's tools may have run


class AgentModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "lastword"


class AgentModels(BaseModel):
    object: Literal["list"] = "list"
    data: list[AgentModel]


def openai_routes(service: Service, host: Host) -> APIRouter:
    routes = APIRouter(
        prefix="/api/openai/v1",
        tags=["agents as models"],
        dependencies=[holding_memory(host.memory)],
    )
    warner = IgnoredFieldsWarner()

    @routes.get("/models", responses=errors())
    async def list_models(request: Request) -> AgentModels:
        """The agents that you may use."""
        agents = agents_for(config_of(request), await identify(request))
        return AgentModels(data=[AgentModel(id=name) for name in agents])

    @routes.get("/models/{id}", responses=errors(404))
    async def read_model(request: Request, id: str) -> AgentModel:
        return AgentModel(id=agent_for(config_of(request), await identify(request), id).name)

    @routes.post(
        "/chat/completions",
        response_class=Response,
        responses=_COMPLETION | errors(404, 408, 413, 429, 502),
        openapi_extra={"requestBody": {"required": True, **or_json({}, OpenAiRequest)}},
    )
    async def complete_chat(request: Request) -> Response:
        """One turn of the agent that `model` names. No session is kept."""
        user, config, share = await chat_user(request), config_of(request), share_of(request)
        async with reading_json(request, has_history=False) as posted:
            asked = await posted.parse(OpenAiRequest)
        del posted
        hosted = agent_for(config, user, asked.model)
        job, ignored = await prepare(asked, hosted, config.settings, share.is_long)
        batches = await host.run_sessionless(config, user, job, share)
        headers = warner.warn(ignored)
        is_typed = job.output is not None or hosted.agent.output is not None
        has_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        reply = OpenAiReply(hosted.name, int(time.time()), is_typed, has_usage)
        if asked.stream:
            interval = config.settings.keep_alive
            return EventStream(batches, reply, None, headers, service.shutdown, interval, False)
        *turn, ending = await unless_left(_without_drafts(batches), request.receive)
        if isinstance(ending, events.Error):
            return json_reply(error_body(ending), 502, headers | _NO_RETRY)
        assert isinstance(ending, events.Done)
        return json_reply(reply.whole(turn, ending), headers=headers)

    return routes


async def _without_drafts(batches: AsyncIterator[list[Numbered]]) -> list[events.Event]:
    async with aclosing(with_ending(batches)) as whole:
        return [
            event
            async for batch in whole
            for _, event in batch
            if not isinstance(event, events.Text | events.Thinking)
        ]


async def prepare(
    asked: OpenAiRequest, hosted: HostedAgent, settings: Settings, is_long: bool
) -> tuple[Job, list[str]]:
    """Also gives the fields that are ignored."""
    ignored, tools, output = asked.ignored(), asked.client_tools(), asked.output_schema()
    if tools and not hosted.page_tools:
        ignored, tools = ["tools", *ignored], []
    if output is not None and hosted.agent.output is not None:
        ignored, output = ["response_format", *ignored], None
    is_typed = output is not None or hosted.agent.output is not None
    if is_typed and any(tool.name == RESULT_TOOL for tool in tools):
        raise HarnessError(f"tools: the name {RESULT_TOOL!r} is taken by the typed result")
    strangers = [UncheckedTool("response_format", output, None)] if output is not None else []
    await check_page_tools([*tools, *strangers], settings)

    def read() -> Job:
        said = [message for message in asked.messages if message.role != "assistant"]
        longest = max((len(m.text) for m in said if m.role != "tool"), default=0)
        check_message(longest, sum(len(list(m.uploads())) for m in said), settings)
        conversation = asked.conversation(with_instructions=not hosted.page_context)
        return Job(
            hosted=_for_client(hosted, tools, asked.forced_tool()),
            session=conversation.session,
            action=conversation.action,
            browser_tools=not_shadowing(tools, hosted),
            page_context=asked.instructions() if hosted.page_context else "",
            output=output,
            can_withdraw=is_typed or not asked.stream,
        )

    return await run_work("chat", is_long, read), ignored


def _for_client(hosted: HostedAgent, tools: list[Tool], forced: str | None) -> HostedAgent:
    """Without the browser tools that this client does not run."""
    agent, names = hosted.agent, {tool.name for tool in tools}
    if forced and not (names and forced in {*names, "required"}):
        needs = "a tool of the request, and an agent with page_tools = true"
        raise HarnessError(f"tool_choice: it needs {needs}")
    absent = hosted.runs_in_browser - names
    kept = [tool for tool in agent.tools if not (isinstance(tool, Tool) and tool.name in absent)]
    options = replace(agent.options, tool_choice=forced) if forced else agent.options
    return replace(hosted, agent=replace(agent, tools=kept, options=options))
