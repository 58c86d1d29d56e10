"""The ASGI application: relayed paths go straight to the relay, and the rest to FastAPI."""

import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from lastword.operations import operations_routes
from lastword.relay.exchange import Exchange
from lastword.relay.routes import is_relayed
from lastword.relay.service import Relay
from lastword.settings import Settings
from lastword.telemetry.log import ReplyLog
from lastword.telemetry.metrics import Metrics


def create_app(settings: Settings) -> ASGIApp:
    metrics = Metrics(settings.upstreams, settings.max_models)
    log = ReplyLog(sys.stdout.fileno(), metrics.dropped_records("log").inc)
    relay = Relay(settings, metrics, sinks=(metrics.count, log.add))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        relay.shutdown.take_signals()
        yield
        await relay.aclose()
        log.close()

    api = FastAPI(
        title="Lastword", version=metadata.version("lastword"), lifespan=lifespan, redoc_url=None
    )
    api.include_router(operations_routes(metrics, relay))

    # Not a coroutine: each one between the server and the relay's loop is paid for on every event.
    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "http" and is_relayed(scope["raw_path"]):
            return Exchange(relay, scope, receive, send).run()
        return api(scope, receive, send)

    return app
