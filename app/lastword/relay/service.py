"""What all requests of one process share."""

import os
from collections.abc import Callable, Sequence

from lastword.access import Access
from lastword.relay.delivery.held import Room
from lastword.relay.upstream import Upstream
from lastword.settings import Settings
from lastword.shutdown import Shutdown
from lastword.telemetry.metrics import Metrics
from lastword.telemetry.record import Record


class Relay:
    def __init__(
        self, settings: Settings, metrics: Metrics, sinks: Sequence[Callable[[Record], None]]
    ) -> None:
        self.settings = settings
        self.metrics = metrics
        self.access = Access(settings)
        self.shutdown = Shutdown(settings.shutdown_delay, settings.shutdown_grace)
        self.room = Room(settings.max_hold_total_bytes)
        self.upstreams = {
            name: Upstream(name, settings.upstream(name), os.environ) for name in settings.upstreams
        }
        self._sinks = sinks

    def publish(self, record: Record) -> None:
        for sink in self._sinks:
            sink(record)

    async def aclose(self) -> None:
        for upstream in self.upstreams.values():
            await upstream.transport.aclose()
