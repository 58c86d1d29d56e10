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
HASTY_SECONDS = 2  # for a client that declares no timeout. httpx, for one, has 5 s
ECHO_SECONDS = 0.5  # a ping among a stream's opening events is no padding yet


class Padder:
    def __init__(
        self, pad: Callable[[], Awaitable[None]], client_timeout: float, mode: str | None
    ) -> None:
        self.written_at = self._heard_at = monotonic()
        self.is_held = False  # the latest attempt was accepted, and the client has none of it
        self._pad = pad
        self._client_timeout = client_timeout
        self._mode = mode
        self._task: asyncio.Task[None] | None = None
        self._is_asked_for = False

    def begin(self, interval: float) -> None:
        self._is_asked_for = True
        self._start(interval)

    def on_head_held(self, is_stream: bool) -> None:
        self._heard_at, self.is_held = monotonic(), True
        if self._task is not None:
            return
        self.written_at = self._heard_at
        # In `observe` it costs the retry, so it waits until the client is about to give up.
        longest = math.inf if self._mode == "observe" else PADDING_SECONDS
        interval = min(longest, max(ECHO_SECONDS, self._client_timeout / 2))
        if is_stream and interval < math.inf:
            self._start(interval)

    def is_to_echo(self, is_padding: bool) -> bool:
        """Whether a chunk that is kept back calls for padding in its place."""
        self._heard_at = monotonic()
        silence = self._heard_at - self.written_at
        if is_padding:
            return silence >= ECHO_SECONDS
        return silence >= HASTY_SECONDS and self._client_timeout == math.inf

    def on_commit(self) -> None:
        self.written_at, self.is_held = monotonic(), False
        if not self._is_asked_for:
            self._stop()

    def close(self) -> None:
        self._stop()
        del self._pad  # it refers back to us

    def _start(self, interval: float) -> None:
        self._task = asyncio.create_task(
            keep_alive(interval, lambda: self.written_at, self._on_time)
        )

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _on_time(self) -> None:
        # `hold` also bridges the upstream's own silence, for as long as the client would bear it.
        bridged = min(self._client_timeout, LONGEST_BRIDGED_SECONDS)
        since = monotonic() - bridged if self._mode == "hold" else self.written_at
        if self._is_asked_for or self._heard_at >= since:
            await self._pad()
