"""The ASGI application: relayed paths go straight to the relay, and the rest to FastAPI."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from lastword.operations import operations_routes
from lastword.relay.exchange import Relay
from lastword.relay.routes import is_relayed
from lastword.settings import Settings
from lastword.telemetry.log import ReplyLog
from lastword.telemetry.metrics import Metrics


def create_app(settings: Settings) -> ASGIApp:
    metrics = Metrics(settings.upstreams, settings.max_models)
    log = ReplyLog(sys.stdout.fileno(), metrics.dropped_records("log").inc)
    relay = Relay(settings, metrics, sinks=(metrics.count, log.add))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await relay.aclose()
        log.close()

    api = FastAPI(
        title="Lastword", version=metadata.version("lastword"), lifespan=lifespan, redoc_url=None
    )
    api.include_router(operations_routes(metrics, relay))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        relayed = scope["type"] == "http" and is_relayed(scope["raw_path"])
        await (relay if relayed else api)(scope, receive, send)

    return app
