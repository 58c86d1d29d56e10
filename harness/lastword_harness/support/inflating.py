"""A reply's body in bounded pieces. httpx inflates each read whole, so it is given small ones."""

import asyncio
from collections.abc import AsyncIterator

import httpx

STEP_BYTES = 128  # which become 130 kB at most
BOUNDED = ("gzip", "deflate")
_UNBOUNDED = ("br", "zstd")  # a kilobyte of Brotli can become a gigabyte in one step


def inflated(response: httpx.Response) -> AsyncIterator[bytes] | None:
    """None if it is compressed in a way that has no bound."""
    named = response.headers.get_list("content-encoding", split_commas=True)
    encodings = [name for name in map(str.lower, named) if name in (*BOUNDED, *_UNBOUNDED)]
    if not encodings or response.is_stream_consumed:  # as by a hook of the user's own client
        return response.aiter_bytes()
    if len(encodings) > 1 or encodings[0] in _UNBOUNDED:
        return None
    return httpx.Response(200, headers=response.headers, content=_steps(response)).aiter_bytes()


async def _steps(response: httpx.Response) -> AsyncIterator[bytes]:
    async for read in response.aiter_raw():
        for start in range(0, len(read), STEP_BYTES):
            yield read[start : start + STEP_BYTES]
            await asyncio.sleep(0)
