"""What of an OpenAI client's request an agent takes."""

from dataclasses import replace

from lastword.agents.hosted import HostedAgent
from lastword.chat.actions import check_message, not_shadowing
from lastword.chat.page_tools import check_page_tools
from lastword.chat.sessionless import Job
from lastword.settings import Settings
from lastword_harness import HarnessError, Tool
from lastword_harness.frontends.openai.request import OpenAiRequest
from lastword_harness.long_work import run_work
from lastword_harness.output import NAME as RESULT_TOOL
from lastword_harness.tools.base import UncheckedTool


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
