"""The application: relayed paths go straight to the relay, and the rest to FastAPI."""

import asyncio
import gc
import os
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from importlib import metadata

from fastapi import FastAPI
from starlette.types import ASGIApp, Lifespan

from lastword.api import openapi
from lastword.api.approvals import approval_routes
from lastword.api.chat import SESSION_HEADER, chat_routes
from lastword.api.context import CONFIG
from lastword.api.errors import handle_errors
from lastword.api.ignored import WARNING_HEADER
from lastword.api.openai import openai_routes
from lastword.api.operations import operations_routes
from lastword.api.sessions import session_routes
from lastword.api.streams import capture_routes, stream_routes
from lastword.chat.host import Host
from lastword.net import cors
from lastword.net.asgi import call_asgi
from lastword.net.downstream import ClientRequest, Downstream, Upgradable
from lastword.net.headers import STREAM_ID
from lastword.net.server.protocol import SHARED, Shared
from lastword.net.shortage import watch_files
from lastword.process.allocator import give_back_large_blocks
from lastword.process.reload import Reloader, Reread
from lastword.relay.exchange import Exchange
from lastword.relay.intake import Intake
from lastword.relay.routes import is_relayed
from lastword.relay.sockets.handshake import Handshake
from lastword.runtime.config import Config, build_config
from lastword.runtime.service import Service
from lastword.settings import Settings
from lastword.web.routes import web_routes

_EXPOSED_HEADERS = b", ".join([SESSION_HEADER.encode(), WARNING_HEADER.encode(), STREAM_ID])


def create_app(settings: Settings, reread: Reread | None = None) -> ASGIApp:
    """uvicorn runs only its lifespan, which gives our server `Application.handle`.

    With `reread`, it reloads on SIGHUP.
    """
    return Application(Service(build_config(settings, os.environ)), reread).api


class Application:
    def __init__(self, service: Service, reread: Reread | None = None) -> None:
        self._service = service
        self._reread = reread
        self._host = Host(service)
        self.api = _own_routes(service, self._host, self._lifespan)

    def handle(self, request: ClientRequest, downstream: Upgradable) -> Awaitable[None]:
        """It is no coroutine, since each one above the relay is paid for at every wake."""
        config = self._service.config
        if root := config.settings.root_path:
            request.take_off(root)
        if (origins := config.settings.allowed_origins) and cors.is_from_any(request, origins):
            if cors.is_preflight(request):
                return cors.answer_preflight(request, downstream)
            downstream.amend_headers = partial(cors.readable_by, request, _EXPOSED_HEADERS)
        if is_relayed(request.raw_path):
            if request.asks_for_socket:
                return Handshake(self._service, request, downstream).run()
            return Exchange(self._service, Intake(request, config), downstream).run()
        return self._serve_own(request, downstream, config)

    async def _serve_own(
        self, request: ClientRequest, downstream: Downstream, config: Config
    ) -> None:
        self._service.own_requests.add(downstream)
        try:
            root = config.settings.root_path
            await call_asgi(self.api, request, downstream, {CONFIG: config}, root)
        finally:
            self._service.own_requests.discard(downstream)

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[dict[str, object]]:
        service = self._service
        service.shutdown.take_signals()
        gc.freeze()  # or every full collection would stall all streams to walk the imported code
        give_back_large_blocks()
        sys.setswitchinterval(0.001)  # the loop waits so long for a busy thread, at each read
        gc.set_threshold(10_000)  # a few requests in flight already pass the default of 700
        chores = [self._host.sweep_forever(), watch_files(service.refusals.note)]
        chores += [Reloader(service, self._reread).run()] if self._reread else []
        tasks = list(map(asyncio.create_task, chores))
        settings, note_refusal = service.config.settings, service.refusals.note
        shared = Shared(settings, self.handle, note_refusal, lambda: service.config.tls)
        yield {SHARED: shared}
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self._host.aclose()
        await service.aclose()


def _own_routes(service: Service, host: Host, lifespan: Lifespan[FastAPI]) -> FastAPI:
    api = FastAPI(
        title="Lastword",
        description=openapi.DESCRIPTION,
        version=metadata.version("lastword"),
        lifespan=lifespan,
        docs_url=None,  # its page loads a script from a CDN. `web_routes` has ours
        redoc_url=None,
    )
    api.include_router(chat_routes(service, host))
    api.include_router(session_routes(host))
    api.include_router(approval_routes(host))
    api.include_router(openai_routes(service, host))
    api.include_router(stream_routes(service.stream_log))
    api.include_router(capture_routes(service.capture_log))
    api.include_router(operations_routes(service))
    api.include_router(web_routes())
    handle_errors(api, service.refusals)
    openapi.describe(api)
    return api
