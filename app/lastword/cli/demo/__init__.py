"""`lastword demo`: mixed traffic through the proxy, with no key and no network."""

import argparse
import asyncio
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress

import httpx

from lastword.cli.demo.servers import DemoFailed
from lastword.cli.demo.show import show
from lastword.cli.demo.traffic import feed

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument(
        "--keep-running", action="store_true", help="go on until Ctrl-C, and serve the pages"
    )
    ways.add_argument(
        "--proxy",
        type=_http_url,
        metavar="URL",
        help="start nothing, and send traffic without end to this proxy's upstream named drill",
    )


def run(args: argparse.Namespace) -> int:
    work = feed(args.proxy) if args.proxy else show(args.keep_running)
    try:
        return asyncio.run(_until_signal(work))
    except DemoFailed as failure:
        print(f"lastword demo: {failure}", file=sys.stderr)
    except httpx.HTTPError as error:
        print(f"lastword demo: a request to the proxy failed: {error!r}", file=sys.stderr)
    except BrokenPipeError:
        # As in `lastword demo | head`. Python would complain again at its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1


async def _until_signal(work: Coroutine[None, None, None]) -> int:
    """Runs the work, and gives the exit code. A signal cancels it, so that it cleans up."""
    loop, task, code = asyncio.get_running_loop(), asyncio.create_task(work), 0

    def stop(number: int, _frame: object) -> None:
        nonlocal code
        if not code:
            code = 128 + number
            loop.call_soon_threadsafe(task.cancel)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    with suppress(asyncio.CancelledError):
        await task
    return code


def _http_url(text: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return text
    raise argparse.ArgumentTypeError("expected a URL such as http://127.0.0.1:8080")
