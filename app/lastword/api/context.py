"""What routes need of their request: its config, its memory, its user and that user's sessions."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Query, Request, params

from lastword.chat.files import FileDelivery, FileForm
from lastword.chat.host import Host, require_agents
from lastword.chat.store.rows import Stored
from lastword.net.asgi import request_of
from lastword.net.bodies.memory import RequestMemory, Share
from lastword.net.errors import HttpError
from lastword.records.origin import ORIGIN, origin_of
from lastword.runtime.auth.users import User
from lastword.runtime.config import Config
from lastword_harness.frontends.base import is_session_id

CONFIG = "lastword.config"  # its key in the scope's state
_SHARE = "lastword.share"
Files = Annotated[FileForm, Query(description="Stored files come as data URLs, or as links.")]


def config_of(request: Request) -> Config:
    config: Config = request.scope["state"][CONFIG]
    return config


def holding_memory(memory: RequestMemory) -> params.Depends:
    """For a router. Each request then has a share of memory until its reply has been sent."""

    async def hold(request: Request) -> AsyncIterator[None]:
        with Share(memory, config_of(request).settings.queue_timeout) as share:
            request.scope["state"][_SHARE] = share
            yield

    return params.Depends(hold)


def share_of(request: Request) -> Share:
    share: Share = request.scope["state"][_SHARE]
    return share


def check_access(request: Request) -> None:
    config_of(request).access.check(request_of(request.scope))


async def identify(request: Request) -> User:
    plain = request_of(request.scope)
    ORIGIN.set(origin_of(plain))
    return await config_of(request).users.identify(plain)


async def chat_user(request: Request) -> User:
    """For a route that exists only where there are agents."""
    user = await identify(request)
    require_agents(config_of(request))
    return user


async def make_room(host: Host, request: Request, user: User, id: str) -> None:
    """For a reply that keeps the session."""
    if is_session_id(id):
        await host.make_room(user, id, share_of(request))


async def find_session(host: Host, request: Request, user: User, id: str) -> Stored | None:
    return await host.sessions.load(user.owner, id) if is_session_id(id) else None


async def require_session(host: Host, request: Request, user: User, id: str) -> Stored:
    if (stored := await find_session(host, request, user, id)) is None:
        raise _unknown_session()
    return stored


def file_delivery(
    host: Host, request: Request, user: User, id: str, form: FileForm
) -> FileDelivery:
    return FileDelivery(host.files_of(user, id), form, config_of(request).settings.root_path)


async def stop_turn(host: Host, request: Request, user: User, id: str, reason: str) -> bool:
    """False if none was running. It loads no session, so it waits for no memory."""
    if not (is_session_id(id) and (latest := await host.sessions.latest_turn(user.owner, id))):
        raise _unknown_session()
    lease, is_running = latest
    if is_running:
        await host.turns.stop(lease, reason)
    return is_running


def _unknown_session() -> HttpError:
    return HttpError(404, "unknown_session", "you have no session with this id")
