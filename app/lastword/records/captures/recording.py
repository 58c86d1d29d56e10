"""A reply's chunks, kept until its verdict says whether they are evidence."""

import re
from collections import deque
from itertools import accumulate, pairwise
from time import monotonic
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from lastword.net.budget import MemoryBudget
from lastword.net.headers import Headers
from lastword.records.captures.capture import Capture
from lastword.records.captures.secrets import Secrets

MAX_RECORDING_BYTES = 256 << 20  # of all the replies under way in one process
CHUNK_BYTES = 150  # what keeping a chunk takes, beside its data
_SECRET_NAME = re.compile(
    rb"auth|key|token(?!s)|secret|cookie|signature|credential|socket-protocol", re.IGNORECASE
)


class Recording:
    """Past its limit, or the process's, it gives up its oldest chunks: a break is at the end."""

    def __init__(self, limit: int, budget: MemoryBudget, started_at: float) -> None:
        self.chunks: deque[tuple[float, bytes]] = deque()
        self.left_out = 0
        self.size = 0
        self._limit = limit
        self._budget = budget
        self._started_at = started_at
        self.head_at = self._now()

    def _now(self) -> float:
        return round(monotonic() - self._started_at, 4)

    def add(self, chunk: bytes) -> None:
        self.chunks.append((self._now(), chunk))
        self._count(len(chunk) + CHUNK_BYTES)
        while self.chunks and (self.size > self._limit or self._budget.free < 0):
            _, oldest = self.chunks.popleft()
            self.left_out += len(oldest)
            self._count(-len(oldest) - CHUNK_BYTES)

    def close(self) -> list[tuple[float, bytes]]:
        chunks, self.chunks = list(self.chunks), deque()
        self._count(-self.size)
        return chunks

    def _count(self, size: int) -> None:
        self.size += size
        self._budget.free -= size


class Evidence(NamedTuple):
    size: int
    capture: Capture  # as it came
    secrets: Secrets

    def masked(self) -> Capture:
        head, chunks, end = self.capture.head, self.capture.chunks, self.capture.end
        pieces = _masked([data for _, data in chunks], self.secrets)
        return Capture(head, list(zip([at for at, _ in chunks], pieces, strict=True)), end)


def secrets_in(headers: Headers, query: bytes) -> Secrets:
    """Of a request. A provider's error may quote one."""
    parameters = (pair.partition(b"=")[::2] for pair in query.split(b"&"))
    values = (value for name, value in (*headers, *parameters) if _SECRET_NAME.search(name))
    words = (word for value in values for word in re.split(rb"[\s;,=]+|api-key\.", value))
    # AWS's signature lists the headers that it covers, and its events have a `content-type` too.
    public = {name.lower() for name, _ in headers}
    return Secrets({form for word in words for form in (word, unquote_to_bytes(word))} - public)


def shown_headers(headers: Headers, secrets: Secrets) -> list[tuple[str, str]]:
    shown = [(name, value) for name, value in headers if not _SECRET_NAME.search(name)]
    values = _masked([value for _, value in shown], secrets)
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for (name, _), value in zip(shown, values, strict=True)
    ]


def _masked(pieces: list[bytes], secrets: Secrets) -> list[bytes]:
    """They keep their lengths. A secret may stand across two of them."""
    whole = secrets.mask(b"".join(pieces))
    return [whole[start:stop] for start, stop in pairwise(accumulate(map(len, pieces), initial=0))]
