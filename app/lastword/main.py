"""The ASGI application: relayed paths go straight to the relay, and the rest to FastAPI."""

import asyncio
import gc
import os
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from lastword.api import openapi
from lastword.api.chat import SESSION_HEADER, chat_routes
from lastword.api.errors import handle_errors
from lastword.api.operations import operations_routes
from lastword.api.sessions import session_routes
from lastword.api.streams import stream_routes
from lastword.chat.agents import load_agents
from lastword.chat.host import Host
from lastword.chat.users import Users
from lastword.relay.exchange import Exchange
from lastword.relay.headers import STREAM_ID
from lastword.relay.routes import is_relayed
from lastword.relay.service import Relay
from lastword.settings import Settings
from lastword.store.stream_log import StreamLog
from lastword.telemetry.log import ReplyLog
from lastword.telemetry.metrics import Metrics
from lastword.web.routes import web_routes


def create_app(settings: Settings) -> ASGIApp:
    metrics = Metrics(settings.upstreams, settings.max_models)
    log = ReplyLog(sys.stdout.fileno(), metrics.dropped_records("log").inc)
    streams = StreamLog(settings, metrics) if settings.stream_log else None
    sinks = [log, streams] if streams else [log]
    relay = Relay(settings, metrics, [metrics.count, *(sink.add for sink in sinks)])
    host = Host(relay, load_agents(settings, os.environ))
    users = Users(settings, relay.access)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        relay.shutdown.take_signals()
        gc.freeze()  # or every full collection would stall all streams to walk the imported code
        gc.set_threshold(10_000)  # a few requests in flight already pass the default of 700
        sweeping = asyncio.create_task(host.sweep_forever())
        yield
        sweeping.cancel()
        await host.aclose()
        await relay.aclose()
        for sink in sinks:
            sink.close()

    api = FastAPI(
        title="Lastword",
        description=openapi.DESCRIPTION,
        version=metadata.version("lastword"),
        lifespan=lifespan,
        redoc_url=None,
    )
    api.include_router(chat_routes(host, users, relay))
    api.include_router(session_routes(host, users))
    api.include_router(stream_routes(relay, streams))
    api.include_router(operations_routes(metrics, relay))
    api.include_router(web_routes())
    handle_errors(api)
    openapi.describe(api)

    # Not a coroutine: each one between the server and the relay's loop is paid for on every event.
    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "http" and is_relayed(scope["raw_path"]):
            return Exchange(relay, scope, receive, send).run()
        return api(scope, receive, send)

    return _with_cors(app, settings.allowed_origins) if settings.allowed_origins else app


def _with_cors(app: ASGIApp, origins: tuple[str, ...]) -> ASGIApp:
    """Only a request from an allowed page goes through the middleware, and pays for it."""
    cors = CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_credentials=True,
        allow_private_network=True,
        expose_headers=[SESSION_HEADER, STREAM_ID.decode()],
    )
    allowed = {(b"origin", origin.encode()) for origin in origins}

    def choose(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_page = scope["type"] == "http" and not allowed.isdisjoint(scope["headers"])
        return (cors if is_page else app)(scope, receive, send)

    return choose
