"""A reply's chunks, kept until its verdict says whether they are evidence."""

import re
from collections import deque
from collections.abc import Collection, Iterable
from itertools import accumulate, pairwise
from time import monotonic
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from lastword.net.budget import MemoryBudget
from lastword.net.headers import Headers
from lastword.records.captures.capture import Capture

MAX_RECORDING_BYTES = 256 << 20  # of all the replies under way in one process
CHUNK_BYTES = 150  # what keeping a chunk takes, beside its data
SHORTEST_SECRET = 12  # a shorter word is a stand-in, and may as well be in the answer
_SECRET_NAME = re.compile(rb"auth|key|token(?!s)|secret|cookie|signature|credential", re.IGNORECASE)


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
    secrets: Collection[bytes]

    def masked(self) -> Capture:
        """The chunks keep their lengths. A secret may stand across two of them."""
        head, chunks, end = self.capture.head, self.capture.chunks, self.capture.end
        body = _masked(b"".join(data for _, data in chunks), self.secrets)
        spans = pairwise(accumulate((len(data) for _, data in chunks), initial=0))
        timed = zip(chunks, spans, strict=True)
        return Capture(head, [(at, body[start:stop]) for (at, _), (start, stop) in timed], end)


def secrets_in(headers: Headers, query: bytes) -> set[bytes]:
    """Of a request. A provider's error may quote one."""
    parameters = (pair.partition(b"=")[::2] for pair in query.split(b"&"))
    values = (value for name, value in (*headers, *parameters) if _SECRET_NAME.search(name))
    words = (word for value in values for word in re.split(rb"[\s;,=]+", value))
    # AWS's signature lists the headers that it covers, and its events have a `content-type` too.
    public = {name.lower() for name, _ in headers}
    forms = (form for word in words for form in (word, unquote_to_bytes(word)))
    return {form for form in forms if len(form) >= SHORTEST_SECRET} - public


def shown_headers(headers: Headers, secrets: Iterable[bytes]) -> list[tuple[str, str]]:
    return [
        (name.decode("latin-1"), _masked(value, secrets).decode("latin-1"))
        for name, value in headers
        if not _SECRET_NAME.search(name)
    ]


def _masked(data: bytes, secrets: Iterable[bytes]) -> bytes:
    for secret in sorted(secrets, key=len, reverse=True):  # one may begin with another
        for form in (secret, secret.replace(b"/", rb"\/")):  # as some write it in JSON
            data = data.replace(form, b"*" * len(form))
    return data
