"""The turns and listeners of this process, kept in touch with other replicas through the store."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any

from lastword.chat.live_turn import LiveTurn
from lastword.chat.sessionless import SessionlessTurn
from lastword.chat.store.leases import Lease, LeaseLostError, Leases
from lastword.chat.store.rows import Numbered
from lastword.chat.store.sessions import Sessions
from lastword.database import DatabaseError
from lastword.net.bodies.memory import Share
from lastword.runtime.shutdown import Shutdown
from lastword_harness import events
from lastword_harness.support.hosting import Hosting

POLL_SECONDS = 0.1
RENEW_SECONDS = 1.0
# A page that stops and sends again drops one connection and opens the next at the same moment.
LEAVING_SECONDS = 0.3
logger = logging.getLogger(__name__)


class Turns:
    def __init__(self, sessions: Sessions, leases: Leases, shutdown: Shutdown) -> None:
        self._sessions = sessions
        self._leases = leases
        self._shutdown = shutdown
        self._live: dict[str, LiveTurn] = {}
        self._sessionless: set[str] = set()
        self._listening: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_ticking = False

    def run(self, live: LiveTurn, share: Share, hosting: Hosting) -> None:
        async def run() -> None:
            try:
                with share:  # the turn may outlast its request
                    await live.run(hosting)
            finally:
                del self._live[live.lease.turn]
                self._shutdown.under_way.discard(live)

        self._live[live.lease.turn] = live
        self._shutdown.under_way.add(live)
        self._spawn(run())
        self._keep_in_touch()

    async def follow_sessionless(
        self, id: str, turn: SessionlessTurn
    ) -> AsyncIterator[list[Numbered]]:
        """It runs only while it is followed."""
        self._sessionless.add(id)
        self._shutdown.under_way.add(turn)
        self._keep_in_touch()
        try:
            async with aclosing(turn.follow()) as batches:
                async for batch in batches:
                    if isinstance(batch[-1].event, events.Done | events.Error):
                        # Before its client hears of that, and may ask again.
                        await self._quietly(self._leases.end_sessionless(id))
                        self._sessionless.discard(id)
                    yield batch
        finally:
            self._shutdown.under_way.discard(turn)
            if id in self._sessionless:
                self._sessionless.discard(id)
                self._spawn(self._quietly(self._leases.end_sessionless(id)))

    def follow(
        self, lease: Lease, after: int, listener: str | None = None
    ) -> AsyncIterator[list[Numbered]]:
        """A turn's events after an id. `listener` is one that the store knows already."""
        return self._follow(lease, self._live.get(lease.turn), after, listener)

    async def is_heard(self, lease: Lease) -> bool:
        """A listener in another process counts once it is seen to be alive."""
        first_seen = None
        patience = monotonic() + LEAVING_SECONDS
        while True:
            standing, _ = await self._leases.watch(lease)
            live, until = self._live.get(lease.turn), standing.listened_until or 0
            is_heard_here = bool(live and live.listeners)
            if standing.has_lapsed or not (is_heard_here or until):
                return False
            first_seen = first_seen or until
            if (is_heard_here or until > first_seen) and monotonic() > patience:
                return True
            await asyncio.sleep(POLL_SECONDS / 2)

    async def stop(self, lease: Lease, reason: str) -> None:
        """Returns once the turn has ended, or its lease has lapsed."""
        if live := self._live.get(lease.turn):
            live.cancel(reason)
            await live.ended.wait()
            return
        await self._leases.ask_to_stop(lease, reason)
        while (standing := (await self._leases.watch(lease))[0]).is_running:
            if standing.has_lapsed:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _follow(
        self, lease: Lease, live: LiveTurn | None, after: int, known: str | None
    ) -> AsyncIterator[list[Numbered]]:
        listener = known or secrets.token_hex(12)
        self._listening.add(listener)
        self._keep_in_touch()
        if live:
            live.listeners += 1
        try:
            if known is None:
                await self._leases.join(lease, listener, is_remote=live is None)
            async for batch in live.follow(after) if live else self._poll(lease, after):
                yield batch
        finally:
            self._listening.discard(listener)
            if live:
                live.listeners -= 1
            if not (live and live.ended.is_set()):
                self._spawn(self._quietly(self._leases.leave(listener)))

    async def _poll(self, lease: Lease, after: int) -> AsyncIterator[list[Numbered]]:
        while True:
            standing, batch = await self._leases.watch(lease, after)
            if batch:
                after = batch[-1].id
                yield batch
            if not standing.is_running:
                return
            if standing.has_lapsed:
                await self._sessions.close_lapsed(lease.key)
            await asyncio.sleep(POLL_SECONDS)

    def _keep_in_touch(self) -> None:
        if not self._is_ticking:
            self._is_ticking = True
            self._spawn(self._tick())

    async def _tick(self) -> None:
        """One query for all turns, however many there are."""
        renewed, period = monotonic(), min(RENEW_SECONDS, self._leases.seconds / 4)
        try:
            while self._live or self._sessionless or self._listening:
                await asyncio.sleep(POLL_SECONDS)
                if monotonic() - renewed >= period:
                    renewed = monotonic()
                    turns = [*self._live, *self._sessionless]
                    await self._quietly(self._leases.renew(turns, list(self._listening)))
                if self._live:
                    await self._quietly(self._heed_news())
        finally:
            self._is_ticking = False

    async def _heed_news(self) -> None:
        asked = dict(self._live)
        news = await self._leases.news(list(asked))
        for turn, live in asked.items():
            if (wishes := news.get(turn)) is None:
                live.lose_lease()
            elif wishes.stop_reason is not None:
                live.cancel(wishes.stop_reason)
            elif wishes.has_remote_listener:
                self._spawn(self._quietly(live.share_deltas()))
            live.is_heard_elsewhere = bool(wishes and wishes.has_remote_listener)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("a turn's background work failed", exc_info=error)

    @staticmethod
    async def _quietly(work: Awaitable[None]) -> None:
        """For what is tried again, or expires. A turn reports a failed database when it writes."""
        with suppress(DatabaseError, LeaseLostError):
            await work
