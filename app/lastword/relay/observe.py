"""The `observe` mode: the upstream's bytes, unchanged, as they arrive."""

from lastword.relay import headers
from lastword.relay.attempt import Attempt
from lastword.relay.client import Client
from lastword.relay.refusal import Refusal
from lastword_auditor import FinishCause
from lastword_auditor.audit import Judged


class Observe:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def on_head(self, attempt: Attempt) -> None:
        await self._client.start(attempt.status or 502, attempt.headers)

    async def on_chunk(self, chunk: bytes, events: list[Judged]) -> None:
        await self._client.write(chunk)

    async def finish(self, attempt: Attempt) -> None:
        """What broke off breaks off for the client too: a reset is never tidied into an end."""
        if attempt.status is None:
            status = {FinishCause.TIMEOUT: 504, FinishCause.CANCELLED: 408}.get(attempt.cause, 502)
            cause = ": ".join(filter(None, (attempt.failure, attempt.failure_details)))
            message = f"no reply from upstream {attempt.call.upstream.name}: {cause}"
            raise Refusal(status, attempt.failure or "error", message)
        sized = headers.find(attempt.headers, b"content-length")
        lingered = attempt.failure == "trailing_timeout" and not sized
        if attempt.cause is FinishCause.ITERATOR_END or lingered:
            await self._client.end()
