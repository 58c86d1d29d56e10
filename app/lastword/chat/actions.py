"""From what a client asks for to a turn. Whatever its frontend, it decides only what is its own."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, cast

from lastword.chat.files import linked_id
from lastword.chat.store.references import Reference
from lastword.net.errors import HttpError, LimitError
from lastword.runtime.agents.hosted import HostedAgent
from lastword.runtime.auth.users import User
from lastword.settings import Settings
from lastword_harness import Agent, HarnessError, Session, Tool, Turn
from lastword_harness.content.files import named
from lastword_harness.content.messages import Attachment, ToolUsePart, files_in, well_formed
from lastword_harness.frontends.base import (
    Resume,
    RunWorkflow,
    Send,
    StaleRequestError,
    StreamStart,
    Upload,
)
from lastword_harness.frontends.exchanges import has_message
from lastword_harness.run.delegation import Delegate
from lastword_harness.sessions.branches import every_message
from lastword_harness.sessions.session import awaits_approval, reserved_calls, waiting_calls
from lastword_harness.tools.checker import problems_with

FEW_FILES = 100


def make_turn(
    action: Send | Resume | RunWorkflow,
    agent: Agent,
    view: StreamStart,
    user: User,
    settings: Settings,
    decider: User | None,
) -> Turn[Any]:
    """Raises if the action does not fit the session. Nothing has run yet."""
    if isinstance(action, Send):
        return _send(action, agent, view.session, user, settings)
    if isinstance(action, Resume):
        return _resume(action, agent, view, user, decider)
    id = _new_id(action.message_id, None, view.session)
    return agent.send_workflow(view.session, action.name, action.input, context=user, message_id=id)


def has_many_files(action: Send | Resume | RunWorkflow) -> bool:
    """Then making its turn is long work, however small they are."""
    return isinstance(action, Send) and len(action.files) > FEW_FILES


def not_shadowing(tools: Sequence[Tool], hosted: HostedAgent) -> list[Tool]:
    """A page that declared a server's tool as its own could forge that tool's results."""
    own = {tool.name for tool in hosted.agent.declared_tools}
    if taken := next((t.name for t in tools if t.name in own - hosted.runs_in_browser), None):
        raise HarnessError(f"tools: the server has a tool called {taken!r} already")
    return [tool for tool in tools if tool.name not in own]


def check_message(length: int, files: int, settings: Settings) -> None:
    if length > (most := settings.max_message_length):
        words = f"the message is longer than max_message_length ({most} characters)"
        raise LimitError(413, "message_too_long", words, "max_message_length")
    if files > (most := settings.max_message_images):
        words = f"the message has more images and files than max_message_images ({most})"
        raise LimitError(413, "message_too_long", words, "max_message_images")


def _send(
    action: Send, agent: Agent, session: Session, user: User, settings: Settings
) -> Turn[Any]:
    check_message(len(action.text), len(action.files), settings)
    return agent.send(
        session,
        action.text,
        files=_attachments(action.files, session),
        message_id=_new_id(action.message_id, action.replaces, session),
        replaces=action.replaces,
        branch=action.branch,
        context=user,
        secrets=action.secrets,
    )


def _new_id(given: str | None, replaces: str | None, session: Session) -> str:
    if given and given != replaces and has_message(session, given):
        raise StaleRequestError(f"the session has a message with the id {given!r} already")
    return given or f"m_{secrets.token_hex(12)}"


def _attachments(given: Sequence[Upload | Attachment], session: Session) -> Iterator[Attachment]:
    """A page that was given links sends those back, when a message is edited or answered again."""
    parts = files_in(every_message(session)) if given else []
    known = {file.id: part for part in parts if (file := Reference.of(part))}
    for each in given:
        if not isinstance(each, Upload):
            yield each
        elif part := known.get(linked_id(each.url) or ""):
            yield named(part, each.name)
        else:
            yield each.read()


async def check_corrections(action: Resume, agent: Agent, session: Session) -> None:
    """Now, so that a call whose correction has a typo still waits."""
    for call in waiting_calls(session):
        if (given := action.inputs.get(call["id"])) is None:
            continue
        tool = await _tool_of(call, agent)
        if tool and (
            problems := await problems_with(tool, given, agent.limits.input_check_timeout)
        ):
            raise HarnessError(f"input: {'; '.join(problems)}")


async def _tool_of(call: ToolUsePart, agent: Agent) -> Tool | None:
    """For a delegate's call, the nearest of that name. Its turn checks the input again."""
    level, own = [agent], None
    for depth in range(agent.limits.max_depth + 1):
        tools = [tool for each in level for tool in await each.all_tools()]
        found = next((tool for tool in tools if tool.name == call["name"]), None)
        if "via" not in call or (found and depth):
            return found
        own = own or found  # a workflow's step may have asked this very agent
        delegates = {tool.name: tool for tool in tools if isinstance(tool, Delegate)}
        level = [cast(Agent, tool.find_agent()) for tool in delegates.values()]
    return own


def _resume(
    action: Resume, agent: Agent, view: StreamStart, user: User, decider: User | None
) -> Turn[Any]:
    session = view.session
    waiting = {call["id"]: call["name"] for call in waiting_calls(session)}
    for id in action.approvals:
        if not (id in waiting and awaits_approval(session, id)):
            raise StaleRequestError(f"no call with the id {id!r} is waiting for approval")
    for id in action.results:
        if waiting.get(id) not in view.runs_in_browser:
            raise StaleRequestError(f"no call with the id {id!r} is waiting for your result")
    rules = {c["id"]: rule for c, rule in reserved_calls(session) if c["id"] in action.approvals}
    # Whoever asked can only withdraw such a call, whatever their claims or their token.
    withdraw = [id for id in rules if decider is None and action.approvals[id] is not True]
    if not all(id in withdraw or (decider and decider.meets(rules[id])) for id in rules):
        raise HttpError(403, "approval_reserved", "this call is for someone else to decide")
    if action.inputs and decider is None and user.id is not None:  # it would skip the model
        raise HttpError(403, "approval_reserved", "only an approver can correct a call's input")
    return agent.resume(
        session,
        action.approvals,
        results=action.results,
        inputs=action.inputs,
        withdraw=withdraw,
        context=user,
        by=well_formed(decider.name) if decider else None,
    )
