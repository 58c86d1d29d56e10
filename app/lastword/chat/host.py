"""Starts a turn for a request: on the right session, within the limits, and one at a time."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from lastword.chat.actions import check_corrections, has_many_files, make_turn
from lastword.chat.code_loop import CodeLoop
from lastword.chat.equipment import Equipment
from lastword.chat.files import TurnFiles
from lastword.chat.live_turn import REPLACED, LiveTurn
from lastword.chat.page_tools import take_from_page
from lastword.chat.sessionless import Job, SessionlessTurn, job_for
from lastword.chat.store.files import SessionFiles
from lastword.chat.store.leases import Claim, Lease, Leases, SessionChangedError, TooManyTurnsError
from lastword.chat.store.rows import Numbered, Stored
from lastword.chat.store.sessions import Sessions
from lastword.chat.turns import Turns
from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.net.bodies.memory import Share
from lastword.net.errors import HttpError, LimitError
from lastword.runtime.agents.hosted import HostedAgent
from lastword.runtime.auth.users import User
from lastword.runtime.config import Config
from lastword.runtime.service import Service
from lastword.settings import Settings
from lastword.settings.schema import DEFAULT_AGENT
from lastword_harness import Session, create_session
from lastword_harness.frontends.base import Aside, ChatRequest, Resume, StreamStart
from lastword_harness.support.hosting import HOSTING, UNHOSTED, Hosting
from lastword_harness.support.long_work import run_work

SWEEP_SECONDS = 30
CLOSING_SECONDS = 15  # for the agents' connections
SESSION_COPIES = 2  # as values, and written out for a model or a page
# Running at once, and begun in a minute. Whoever holds an access token may be a whole backend.
USER_LIMITS, OPERATOR_LIMITS = (10, 60), (2000, 60_000)
NO_AGENT = (
    "no agent is set up: start with `lastword serve --model UPSTREAM/MODEL`, "
    'or add [agents.default] with model = "UPSTREAM/MODEL" to lastword.toml'
)
STALE = "the session has changed or gone since this lastEventId: read it again"
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Started:
    agent: str
    view: StreamStart
    events: AsyncIterator[list[Numbered]] | None  # None if there was nothing to run
    ignored: Sequence[str]  # fields of the request


def require_agents(config: Config) -> None:
    if not config.agents:
        raise HttpError(404, "no_agent", NO_AGENT)


def is_approver(config: Config, user: User) -> bool:
    return any(user.meets(rule) for hosted in config.agents.values() for rule in hosted.approvers)


def view_of(config: Config, stored: Stored, session: Session, reader: User) -> StreamStart:
    hosted = config.agents.get(stored.agent)
    # Those of a round that is under way may be yet to come, in a replay.
    notes = [note for note in stored.notes if note.position < len(session["messages"])]
    view = StreamStart(session=session, notes=notes, names_deciders=is_approver(config, reader))
    if hosted is None:
        return view
    return replace(view, runs_in_browser=hosted.runs_in_browser, reset_step=hosted.reset_step)


class Host:
    def __init__(self, service: Service) -> None:
        settings, metrics = service.config.settings, service.metrics
        self._service = service
        self.memory = service.request_memory
        self._database = Database(settings.database.get_secret_value(), "sessions")
        self._leases = Leases(self._database, settings.turn_lease)
        self.sessions = Sessions(self._database, lambda name: metrics.count_turn(name, "error"))
        self.turns = Turns(self.sessions, self._leases, service.shutdown)
        self._code_loop = CodeLoop()

    async def start(
        self,
        config: Config,
        user: User,
        request: ChatRequest,
        agent_name: str | None,
        share: Share,
        decider: User | None = None,
        key: str | None = None,
    ) -> Started:
        """`decider` is someone else, who brings a decision to the session with this `key`."""
        has_long_body = share.is_long
        if aside := await run_work("chat", has_long_body, request.aside):
            hosted = agent_for(config, user, agent_name or DEFAULT_AGENT)
            return await self._start_aside(config, user, request, aside, hosted, share)
        fresh = create_session(request.session)
        size = await self.make_room(user, fresh["id"], share) if request.session else 0
        files = TurnFiles(self.files_of(user, fresh["id"]), share, size)
        for may_replace in (True, False):
            stored = await self.sessions.load(user.owner, fresh["id"]) if request.session else None
            is_another = key is not None and (stored is None or stored.key != key)
            if is_another or (may_replace and not _is_current(request, stored)):
                raise HttpError(409, "stale_session", STALE)
            name = stored.agent if stored else agent_name or DEFAULT_AGENT
            hosted = agent_for(config, user, name, may_be_internal=decider is not None)
            session = stored.session if stored else fresh
            page = await take_from_page(request, hosted, config.settings, has_long_body)
            self._service.shutdown.refuse_if_closing()
            in_browser = hosted.runs_in_browser | {tool.name for tool in page.tools}
            view = StreamStart(
                session=session,
                runs_in_browser=in_browser,
                reset_step=hosted.reset_step,
                notes=stored.notes if stored else (),
                names_deciders=is_approver(config, user),
            )
            action = await run_work("chat", has_long_body, request.action, session, in_browser)
            if action is None:
                return Started(hosted.name, view, None, page.ignored)
            # Made first, so that a request which is refused has stopped nothing.
            equipment = Equipment(self._service, config, files, hosted.name, user)
            agent = equipment.equip(hosted, page.tools, page.context)
            made_from = action, agent, view, user, config.settings, decider
            is_long = has_long_body or has_many_files(action)
            turn = await run_work("chat", is_long, make_turn, *made_from)
            if isinstance(action, Resume):
                await check_corrections(action, agent, session)
            if stored is None or not stored.is_running:
                frontend = stored.frontend if stored and decider else request.frontend
                claim = _claim(config.settings, user, session["id"], hosted, frontend)
                with _within_limits(claim):
                    lease = await self._leases.begin(claim, stored)
                after = stored.last_event if stored else 0
                own = {tool.name for tool in hosted.agent.declared_tools}
                tally = equipment.tally(own, in_browser - own, session["id"])
                live = LiveTurn(turn, lease, self._leases, session, after, tally.note, user)
                live.needs_listener = request.stops_by_leaving
                self.turns.run(live, share, self._hosting(config, equipment))
                followed = self.turns.follow(lease, after, claim.listener)
                return Started(hosted.name, view, followed, page.ignored)
            lease = Lease(stored.key, stored.turn)
            if isinstance(action, Resume) or not may_replace or await self.turns.is_heard(lease):
                break
            await self.turns.stop(lease, REPLACED)
        raise _busy()

    async def _start_aside(
        self,
        config: Config,
        user: User,
        request: ChatRequest,
        aside: Aside,
        hosted: HostedAgent,
        share: Share,
    ) -> Started:
        page = await take_from_page(request, hosted, config.settings, share.is_long)
        job = job_for(aside, page, hosted, config.settings)
        view = StreamStart(session=aside.session, runs_in_browser=frozenset({aside.tool}))
        followed = await self.run_sessionless(config, user, job, share)
        return Started(hosted.name, view, followed, page.ignored)

    async def run_sessionless(
        self, config: Config, user: User, job: Job, share: Share
    ) -> AsyncIterator[list[Numbered]]:
        """Raises if it is refused. Its tools' schemas must have been checked."""
        self._service.shutdown.refuse_if_closing()
        hosted, id = job.hosted, job.session["id"]
        files = TurnFiles(self.files_of(user, id), share, 0)
        equipment = Equipment(self._service, config, files, hosted.name, user)
        agent = equipment.equip(hosted, job.browser_tools, job.page_context)
        is_long = share.is_long or job.output is not None or has_many_files(job.action)
        turn = await run_work("chat", is_long, job.turn, agent, user)
        with _within_limits(claim := _claim(config.settings, user, id, hosted, frontend="")):
            lease = await self._leases.begin_sessionless(claim)
        own = {tool.name for tool in hosted.agent.declared_tools}
        browsers = {tool.name for tool in job.browser_tools}
        tally = equipment.tally(own, browsers)
        hosting = replace(self._hosting(config, equipment), can_approve=False)
        running = SessionlessTurn(turn, hosting, tally.note, job.can_withdraw)
        return self.turns.follow_sessionless(lease, running)

    async def make_room(self, user: User, session_id: str, share: Share) -> int:
        """Before a session is loaded, as a few bytes can name a huge one. Gives its size."""
        size = await self.sessions.size(user.owner, session_id)
        await share.grow_to(SESSION_COPIES * size)
        return size

    def files_of(self, user: User, session_id: str) -> SessionFiles:
        return SessionFiles(self._database, user.owner, session_id)

    async def sweep_forever(self) -> None:
        while True:
            config = self._service.config
            retention = (days := config.settings.session_retention_days) and days * 86_400
            try:
                if config.agents:
                    await self.sessions.sweep(retention)
            except DatabaseError as error:
                logger.warning("old sessions could not be swept: %s", error)
            except Exception as error:  # or retention would end in silence
                logger.error("old sessions could not be swept: %s", type(error).__name__)
            await asyncio.sleep(min(SWEEP_SECONDS, max(1, retention or SWEEP_SECONDS)))

    async def aclose(self) -> None:
        await self.turns.aclose()
        self._database.close()
        HOSTING.set(Hosting(run_code=self._code_loop.run))  # a user's model is closed where it ran
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                for hosted in self._service.config.agents.values():
                    await hosted.agent.aclose()

    def _hosting(self, config: Config, equipment: Equipment) -> Hosting:
        keys = config.keys or UNHOSTED.keys
        return Hosting(
            equip=equipment.equip_asked,
            governs=equipment.governs,
            run_code=self._code_loop.run,
            keys=keys,
        )


@contextmanager
def _within_limits(claim: Claim) -> Iterator[None]:
    try:
        yield
    except SessionChangedError:
        raise _busy() from None
    except TooManyTurnsError as error:
        words = f"you are at {error} ({getattr(claim, str(error))}): wait, and try again"
        raise LimitError(429, "too_many_turns", words, str(error)) from None


def agents_for(config: Config, user: User, internal: bool = False) -> dict[str, HostedAgent]:
    allowed = (hosted for hosted in config.agents.values() if user.meets(hosted.require_claims))
    return {hosted.name: hosted for hosted in allowed if hosted.is_public or internal}


def agent_for(config: Config, user: User, name: str, may_be_internal: bool = False) -> HostedAgent:
    """One that is not for this user does not exist."""
    if name not in (agents := agents_for(config, user, may_be_internal)):
        known = f"there is no agent called {name[:64]!r}. Agents: {', '.join(agents) or 'none'}"
        if user.id is None and name in config.agents:
            known = f"the agent {name} is another's delegate: set public = true to ask it directly"
        raise HttpError(404, "unknown_agent", known)
    return agents[name]


def _is_current(request: ChatRequest, stored: Stored | None) -> bool:
    """A running turn's listener may have heard deltas that are not stored yet."""
    if (heard := request.heard_until) is None:
        return True
    if stored is None:
        return heard == 0
    return heard >= stored.last_event if stored.is_running else heard == stored.last_event


def _claim(settings: Settings, user: User, id: str, hosted: HostedAgent, frontend: str) -> Claim:
    running, per_minute = OPERATOR_LIMITS if user.id is None else USER_LIMITS
    return Claim(
        owner=user.owner,
        id=id,
        agent=hosted.name,
        frontend=frontend,
        listener=secrets.token_hex(12),
        max_running_turns=settings.max_running_turns or running,
        max_turns_per_minute=settings.max_turns_per_minute or per_minute,
    )


def _busy() -> HttpError:
    words = "this session's turn is still running: wait for it, or POST /api/chat/{id}/stop"
    return HttpError(409, "turn_running", words)
