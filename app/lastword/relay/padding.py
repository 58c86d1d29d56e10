"""When a client is sent something, while it can't be sent its reply.

With the setting `keep_alive`, that is after every such silence. Otherwise it is only where the
silence is of our making: the upstream has accepted the request, and we keep back what it sends.
Padding any sooner would turn an error status, which the client retries, into a 200.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from lastword.net.timers import keep_alive

PADDING_SECONDS = 20  # well inside the 60 s after which load balancers cut a silence
LONGEST_BRIDGED_SECONDS = 600  # then a client that declared no timeout can use its own
HASTY_SECONDS = 2  # for such a client. httpx, for one, gives up after 5 s
ECHO_SECONDS = 0.5  # a ping among a stream's opening events is no padding yet


class Padder:
    def __init__(
        self, pad: Callable[[], Awaitable[None]], since: float, timeout: float, mode: str | None
    ) -> None:
        """The client has waited `since` then, and `timeout` is the one that it declares."""
        self.written_at = self._head_at = self._heard_at = since
        self.is_held = False  # the attempt under way was accepted, and the client has none of it
        self._pad = pad
        self._timeout = timeout
        self._mode = mode
        self._interval = math.inf  # of padding that nobody asked for
        self._task: asyncio.Task[None] | None = None
        self._bridge: asyncio.Task[None] | None = None
        self._is_asked_for = self._is_reluctant = False

    def begin(self, interval: float) -> None:
        self._is_asked_for = True
        self._task = asyncio.create_task(keep_alive(interval, lambda: self.written_at, self._pad))

    def on_head_held(self, is_stream: bool, is_reluctant: bool) -> None:
        """It `is_reluctant` where padding would cost an earlier attempt's status."""
        self._head_at = self._heard_at = monotonic()
        self.is_held, self._is_reluctant = True, is_reluctant
        self._end_bridge()
        if self._task is not None or not is_stream:
            return
        interval = max(ECHO_SECONDS, self._timeout / 2)
        if self._mode != "observe":  # there it costs the retry, so it comes as late as it can
            interval = min(interval, PADDING_SECONDS)
        if interval < math.inf:
            self._interval = interval
            first = HASTY_SECONDS if self._is_hasty() else interval
            self._task = asyncio.create_task(self._keep_alive(first, interval))

    def is_to_echo(self, is_padding: bool) -> bool:
        """Whether a chunk that is kept back calls for padding in its place."""
        self._heard_at = now = monotonic()
        if is_padding and not self._is_reluctant:
            return now - max(self._head_at, self.written_at) >= ECHO_SECONDS
        return now - self.written_at >= (HASTY_SECONDS if self._is_hasty() else self._interval)

    def on_commit(self, may_keep_more: bool) -> None:
        self.written_at, self.is_held = monotonic(), may_keep_more
        if not (self._is_asked_for or may_keep_more):
            self._stop()

    def bridge(self) -> None:
        """Until the next head is held. The client is in mid-reply, and expects no long silence."""
        if self._bridge is None:
            interval = max(ECHO_SECONDS, min(HASTY_SECONDS, self._timeout / 2))
            self._bridge = asyncio.create_task(self._bridge_gap(interval))

    def close(self) -> None:
        self._stop()
        self._end_bridge()
        del self._pad  # it refers back to us

    def _is_hasty(self) -> bool:
        return self._timeout == math.inf and self._mode != "observe" and not self._is_reluctant

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _end_bridge(self) -> None:
        if self._bridge is not None:
            self._bridge.cancel()
            self._bridge = None

    async def _bridge_gap(self, interval: float) -> None:
        if monotonic() - self.written_at >= ECHO_SECONDS:
            await self._pad()
        await keep_alive(interval, lambda: self.written_at, self._pad)

    async def _keep_alive(self, first: float, interval: float) -> None:
        await asyncio.sleep(self.written_at + first - monotonic())
        await self._on_time()
        await keep_alive(interval, lambda: self.written_at, self._on_time)

    async def _on_time(self) -> None:
        if self._mode == "hold":  # it bridges the upstream's own silence too
            is_due = monotonic() - self._heard_at <= min(self._timeout, LONGEST_BRIDGED_SECONDS)
        else:
            is_due = self.is_held and self._heard_at >= self.written_at
        if is_due:
            await self._pad()
