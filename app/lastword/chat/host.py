"""Starts a turn for a request: on the right session, within the limits, and one at a time."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pydantic_core

from lastword.chat.agents import HostedAgent
from lastword.chat.live_turn import LiveTurn
from lastword.chat.model import UpstreamModel
from lastword.chat.turns import Turns
from lastword.refusal import Refusal
from lastword.relay.service import Relay
from lastword.settings.schema import DEFAULT_AGENT
from lastword.store.database import Database, DatabaseError
from lastword.store.leases import Claim, Lease, Leases, SessionChangedError, TooManyTurnsError
from lastword.store.migrate import NewerDatabaseError
from lastword.store.session_rows import Numbered, Stored
from lastword.store.sessions import Sessions
from lastword.telemetry.turn_metrics import TurnTally
from lastword.users import User
from lastword_auditor import Outcome
from lastword_harness import Agent, HarnessError, Session, Tool, Turn, create_session, events
from lastword_harness.frontends.base import (
    Action,
    ChatRequest,
    Resume,
    RunWorkflow,
    Scene,
    Send,
    StaleRequestError,
)
from lastword_harness.session import awaits_approval, waiting_calls
from lastword_harness.transcript import Transcript

SWEEP_SECONDS = 30
# Running at once, and begun in a minute. Whoever holds an access token may be a whole backend.
USER_LIMITS, OPERATOR_LIMITS = (10, 60), (2000, 60_000)
NO_AGENT = (
    "no agent is set up: start with `lastword serve --model UPSTREAM/MODEL`, "
    'or add [agents.default] with model = "UPSTREAM/MODEL" to lastword.toml'
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Started:
    scene: Scene
    events: AsyncIterator[list[Numbered]] | None  # None if there was nothing to run


class Host:
    def __init__(self, relay: Relay, agents: Mapping[str, HostedAgent]) -> None:
        self.agents = agents
        self._relay = relay
        self._settings = settings = relay.settings
        self._database = Database(settings.database.get_secret_value(), "sessions")
        self._leases = Leases(self._database, settings.turn_lease)
        self.sessions = Sessions(
            self._database, lambda name: relay.metrics.count_turn(name, "error")
        )
        self.turns = Turns(self.sessions, self._leases, relay.shutdown)
        for name in agents:
            relay.metrics.admit_agent(name)

    def require_agents(self) -> None:
        if not self.agents:
            raise Refusal(404, "no_agent", NO_AGENT)

    def agent(self, name: str) -> HostedAgent:
        if name not in self.agents:
            known = f"there is no agent called {name[:64]!r}. Agents: {', '.join(self.agents)}"
            raise Refusal(404, "unknown_agent", known)
        return self.agents[name]

    def scene(self, stored: Stored, session: Session) -> Scene:
        hosted = self.agents.get(stored.agent)
        if hosted is None:
            return Scene(session=session)
        return Scene(
            session=session, runs_in_browser=hosted.runs_in_browser, reset_step=hosted.reset_step
        )

    async def start(self, user: User, request: ChatRequest, agent_name: str | None) -> Started:
        self._relay.shutdown.refuse_if_closing()
        fresh = create_session(request.session)
        for _ in range(2):  # the second time, the turn that nobody listened to has ended
            stored = await self.sessions.load(user.owner, fresh["id"]) if request.session else None
            hosted = self.agent(stored.agent if stored else agent_name or DEFAULT_AGENT)
            session = stored.session if stored else fresh
            browser_tools = _not_shadowing(request.browser_tools(), hosted)
            in_browser = hosted.runs_in_browser | {tool.name for tool in browser_tools}
            scene = Scene(session=session, runs_in_browser=in_browser, reset_step=hosted.reset_step)
            action = self._checked(request.action(session, in_browser), scene, hosted)
            if action is None:
                return Started(scene, None)
            if stored is None or not stored.is_running:
                claim = self._claim(user, session["id"], hosted, request)
                return Started(
                    scene, await self._begin(claim, stored, action, scene, user, browser_tools)
                )
            lease = Lease(stored.key, stored.turn)
            if isinstance(action, Resume) or await self.turns.has_listener(lease):
                break
            await self.turns.stop(lease, "a new message replaced this turn")
        raise _busy()

    async def sweep_forever(self) -> None:
        days = self._settings.session_retention_days
        retention = days and days * 86_400
        while self.agents:
            try:
                await self.sessions.sweep(retention)
            except (DatabaseError, NewerDatabaseError) as error:
                logger.warning("old sessions could not be swept: %s", error)
            await asyncio.sleep(min(SWEEP_SECONDS, max(1, retention or SWEEP_SECONDS)))

    async def aclose(self) -> None:
        await self.turns.aclose()
        for hosted in self.agents.values():
            await hosted.agent.aclose()
        self._database.close()

    def _checked(self, action: Action, scene: Scene, hosted: HostedAgent) -> Action:
        """Whatever the frontend, a client decides only what is its to decide."""
        session = scene.session
        match action:
            case Send(text=text) if len(text) > (limit := self._settings.max_message_length):
                words = f"the message is longer than max_message_length ({limit} characters)"
                raise Refusal(413, "message_too_long", words)
            case Send(message_id=None):
                action = replace(action, message_id=f"m_{secrets.token_hex(12)}")
            case Send(message_id=id, replaces=replaces) if id != replaces:
                if any(message.get("id") == id for message in session["messages"]):
                    raise StaleRequestError(f"the session has a message with the id {id!r} already")
            case Resume(approvals=approvals, results=results):
                waiting = {call["id"]: call["name"] for call in waiting_calls(session)}
                for id in approvals:
                    if not (id in waiting and awaits_approval(session, id)):
                        raise StaleRequestError(
                            f"no call with the id {id!r} is waiting for approval"
                        )
                for id in results:
                    if waiting.get(id) not in scene.runs_in_browser:
                        raise StaleRequestError(
                            f"no call with the id {id!r} is waiting for your result"
                        )
            case RunWorkflow(name) if name not in (
                known := [w.name for w in hosted.agent.workflows]
            ):
                raise HarnessError(f"workflow: expected one of {known}, not {name[:64]!r}")
        return action

    def _claim(self, user: User, id: str, hosted: HostedAgent, request: ChatRequest) -> Claim:
        running, per_minute = OPERATOR_LIMITS if user.id is None else USER_LIMITS
        return Claim(
            owner=user.owner,
            id=id,
            agent=hosted.name,
            frontend=request.frontend,
            listener=secrets.token_hex(12),
            max_running_turns=self._settings.max_running_turns or running,
            max_turns_per_minute=self._settings.max_turns_per_minute or per_minute,
        )

    async def _begin(
        self,
        claim: Claim,
        stored: Stored | None,
        action: Send | Resume | RunWorkflow,
        scene: Scene,
        user: User,
        browser_tools: Sequence[Tool],
    ) -> AsyncIterator[list[Numbered]]:
        hosted, relay = self.agents[claim.agent], self._relay
        agent, model = hosted.agent, None
        if hosted.target is not None:
            model = UpstreamModel(relay, hosted.target, hosted.name, agent.limits.retries)
        agent = replace(agent, model=model or agent.model, tools=[*agent.tools, *browser_tools])
        turn = _turn(agent, scene.session, action, user)
        try:
            lease = await self._leases.begin(claim, stored)
        except SessionChangedError:
            raise _busy() from None
        except TooManyTurnsError as error:
            words = f"you are at {error} ({getattr(claim, str(error))}): wait, and try again"
            raise Refusal(429, "too_many_turns", words) from None

        async def close() -> None:
            if model is not None:
                await model.aclose()

        own = {tool.name for tool in hosted.agent.declared_tools}
        tally = TurnTally(relay.metrics, hosted.name, own, {tool.name for tool in browser_tools})
        after = stored.last_event if stored else 0
        self.turns.run(LiveTurn(turn, lease, self._leases, scene.session, after, tally.note), close)
        return self.turns.follow(lease, after, claim.listener)


def _turn(
    agent: Agent, session: Session, action: Send | Resume | RunWorkflow, user: User
) -> Turn[Any]:
    if isinstance(action, Send):
        return agent.send(
            session,
            action.text,
            images=action.images,
            message_id=action.message_id,
            replaces=action.replaces,
            context=user,
        )
    if isinstance(action, Resume):
        return agent.resume(session, action.approvals, results=action.results, context=user)

    async def run_workflow(transcript: Transcript) -> events.Event:
        async def show(event: events.Event) -> None:
            if isinstance(event, events.Step | events.Surface | events.Progress):
                await transcript.emit(event)

        ended = await agent.run_workflow(
            session, action.name, action.input, on_event=show, context=user
        )
        outcome = Outcome.COMPLETED if ended.accepted else Outcome.INCOMPLETE
        output = pydantic_core.to_jsonable_python(ended, fallback=str)
        return events.Done("", events.Usage(), "workflow", outcome, output)

    return Turn(session, run_workflow)


def _not_shadowing(tools: Sequence[Tool], hosted: HostedAgent) -> list[Tool]:
    """A page that declared a server's tool as its own could forge that tool's results."""
    own = {tool.name for tool in hosted.agent.declared_tools}
    if taken := next((t.name for t in tools if t.name in own - hosted.runs_in_browser), None):
        raise HarnessError(f"tools: the server has a tool called {taken!r} already")
    return [tool for tool in tools if tool.name not in own]


def _busy() -> Refusal:
    words = "this session's turn is still running: wait for it, or POST /api/chat/{id}/stop"
    return Refusal(409, "turn_running", words)
