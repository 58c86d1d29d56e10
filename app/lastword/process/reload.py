"""On SIGHUP, new requests get a new config. Those under way end on the one that they took."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias
from weakref import WeakSet

from lastword.process import hangups
from lastword.process.stderr_log import set_level
from lastword.relay.exchange import Exchange
from lastword.runtime.agents.imports import changed_files
from lastword.runtime.config import Config, build_config
from lastword.runtime.service import Service
from lastword.settings import Settings, SettingsError
from lastword.settings.restart import without_restart

Reread: TypeAlias = Callable[[], tuple[Settings, list[str]]]  # with warnings

_POLL_SECONDS = 0.25
logger = logging.getLogger(__name__)


class Reloader:
    def __init__(self, service: Service, reread: Reread) -> None:
        self._service = service
        self._reread = reread
        self._asked = asyncio.Event()  # so signals that come together make one reload
        self._retired: list[Config] = []

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        hangups.take(lambda: loop.call_soon_threadsafe(self._asked.set))
        earlier: WeakSet[object] = WeakSet()  # work that began before the current config did
        try:
            async with asyncio.TaskGroup() as retiring:
                while True:
                    await self._asked.wait()
                    self._asked.clear()
                    if old := await self._reload():
                        self._retired.append(old)
                        retiring.create_task(self._retire(old, earlier))
                        earlier = WeakSet(self._service.open_work())
        finally:
            hangups.take(None)
            while self._retired:
                await self._close(self._retired[0])

    async def _reload(self) -> Config | None:
        """Gives the config that was replaced."""
        service, old = self._service, self._service.config
        try:
            new, warnings = await asyncio.to_thread(self._build, old)
        except Exception as error:
            service.metrics.reloads("refused").inc(1)
            is_mistake = isinstance(error, SettingsError)
            why = "; ".join(str(error).splitlines()) if is_mistake else type(error).__name__
            logger.error("the settings were not reloaded: %s", why, exc_info=not is_mistake)
            return None
        service.adopt(new)
        set_level(new.settings.log_level)
        for warning in warnings:
            logger.warning("%s", warning)
        logger.info("the settings were reloaded")
        service.metrics.reloads("done").inc(1)
        return old

    def _build(self, old: Config) -> tuple[Config, list[str]]:
        wanted, warnings = self._reread()
        settings, kept = without_restart(old.settings, wanted)
        if waiting := [*kept, *changed_files()]:
            warnings.append(f"these changes need a restart: {', '.join(waiting)}")
        return build_config(settings, os.environ, old), warnings

    async def _retire(self, old: Config, earlier: WeakSet[object]) -> None:
        """A relayed request needs only the upstreams, however long it lasts."""
        open_work = self._service.open_work
        relayed = WeakSet(w for w in open_work() if isinstance(w, Exchange) and w not in earlier)
        for _ in ("its requests", "the turns that those began"):
            await self._outlast(
                WeakSet(w for w in open_work() if not isinstance(w, Exchange) and w not in earlier)
            )
        await _closing(old.close_servers())
        await self._outlast(relayed)
        await self._close(old)

    async def _outlast(self, work: Iterable[object]) -> None:
        while not self._service.open_work().isdisjoint(work):
            await asyncio.sleep(_POLL_SECONDS)

    async def _close(self, old: Config) -> None:
        self._retired = [config for config in self._retired if config is not old]
        await _closing(old.close_except(self._service.config, *self._retired))


async def _closing(work: Awaitable[None]) -> None:
    try:
        await work
    except Exception:
        logger.exception("the old settings' connections could not be closed")
