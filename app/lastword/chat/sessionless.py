"""A turn that keeps no session. It ends when its client leaves, and nobody can approve calls."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, cast

from lastword.chat.actions import check_message
from lastword.chat.live_turn import SHUT_DOWN, without_details
from lastword.chat.page_tools import FromPage
from lastword.chat.store.rows import Numbered
from lastword.runtime.agents.hosted import HostedAgent
from lastword.runtime.auth.users import User
from lastword.settings import Settings
from lastword_auditor.wire import Outcome
from lastword_harness import Agent, HarnessError, Session, Tool, Turn, events
from lastword_harness.content.messages import parts_of, text_of
from lastword_harness.frontends.base import Aside, Resume, Send, Upload
from lastword_harness.frontends.openai.one_answer import one_answer
from lastword_harness.support.hosting import HOSTING, Hosting


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    hosted: HostedAgent
    session: Session  # made from the client's history
    action: Send | Resume
    browser_tools: Sequence[Tool] = ()
    page_context: str = ""
    output: Any = None  # a JSON Schema, in place of the agent's own
    can_withdraw: bool = True  # its client can take back a draft, or is not sent any

    def turn(self, agent: Agent, user: User) -> Turn[Any]:
        action, session, output = self.action, self.session, self.output
        if isinstance(action, Resume):
            return agent.resume(session, results=action.results, output=output, context=user)
        files = [each.read() if isinstance(each, Upload) else each for each in action.files]
        return agent.send(
            session,
            action.text,
            files=files,
            message_id=action.message_id,
            output=output,
            context=user,
        )


@dataclass(eq=False)
class SessionlessTurn:
    turn: Turn[Any]
    hosting: Hosting
    on_event: Callable[[events.Event], None]
    can_withdraw: bool

    def stop(self) -> None:
        self.turn.stop(SHUT_DOWN, Outcome.ERROR)

    def abandon(self) -> None:
        self.stop()

    async def follow(self) -> AsyncGenerator[list[Numbered]]:
        ids, has_ended = count(1), False
        try:
            told = self._events() if self.can_withdraw else one_answer(self._events())
            async with aclosing(told) as turn:
                async for event in turn:
                    has_ended = isinstance(event, events.Done | events.Error)
                    self.on_event(event)
                    yield [Numbered(next(ids), event)]
        finally:
            if not has_ended:
                self.on_event(events.Error("the client left", Outcome.CANCELLED))

    async def _events(self) -> AsyncGenerator[events.Event]:
        HOSTING.set(self.hosting)
        async with aclosing(cast(Any, aiter(self.turn))) as turn:
            async for event in turn:
                yield without_details(event)


def job_for(aside: Aside, page: FromPage, hosted: HostedAgent, settings: Settings) -> Job:
    """A page's own question, such as for suggestions. It can only call the page's one tool."""
    earlier = (text_of(parts_of(m)) for m in aside.session["messages"] if m["role"] == "user")
    check_message(max(map(len, [aside.question.text, *earlier])), 0, settings)
    if not (tools := [tool for tool in page.tools if tool.name == aside.tool]):
        needs = f"a tool called {aside.tool!r}, and an agent without page_tools = false"
        raise HarnessError(f"toolChoice: it needs {needs}")
    agent = replace(
        hosted.agent,
        tools=(),
        resources=[each for each in hosted.agent.resources if each.mode != "tool"],
        output=None,
        options=replace(hosted.agent.options, tool_choice=aside.tool),
    )
    return Job(
        hosted=replace(hosted, agent=agent),
        session=aside.session,
        action=aside.question,
        browser_tools=tools,
        page_context=page.context,
    )
