"""/api/sessions: a user's own conversations."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from lastword.api.context import (
    Files,
    chat_user,
    config_of,
    file_delivery,
    holding_memory,
    make_room,
    require_session,
    share_of,
    stop_turn,
)
from lastword.api.errors import errors
from lastword.api.files import SERVED_TYPES, file_reply
from lastword.api.replies import session_reply
from lastword.chat.host import Host, agents_for, is_approver, view_of
from lastword.net.errors import HttpError
from lastword_harness import HarnessError
from lastword_harness.frontends import FRONTENDS
from lastword_harness.frontends.base import is_session_id
from lastword_harness.frontends.native import NativeRequest, conversation
from lastword_harness.sessions.session import open_rounds
from lastword_harness.support.long_work import run_work

_FILE: dict[int | str, Any] = {
    200: {"content": {kind: {"schema": {"type": "string"}} for kind in SERVED_TYPES}}
}


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, from_attributes=True)


class SessionSummary(Camel):
    id: str
    agent: str
    title: str
    created_at: float = Field(description="Unix seconds.")
    updated_at: float
    running: bool
    waiting: bool = Field(description="For an approval, or a browser tool's result.")


class SessionList(Camel):
    sessions: list[SessionSummary]
    next: float | None = Field(description="The `before` of the next page, if there is one.")
    agents: list[str]
    is_approver: bool = Field(description="Whether any tool's approvals are reserved for you.")


class SessionView(SessionSummary):
    messages: list[dict[str, Any]]
    last_event_id: int = Field(description="Resume from here for what the messages lack.")
    pending: dict[str, Any] | None = Field(None, description="Native: a round that awaits results.")
    deferred: list[dict[str, Any]] | None = Field(
        None, description="Native: earlier rounds whose calls still wait for an approver."
    )
    notes: list[dict[str, Any]] | None = Field(None, description="Native: errors and surfaces.")


def session_routes(host: Host) -> APIRouter:
    routes = APIRouter(
        prefix="/api/sessions", tags=["sessions"], dependencies=[holding_memory(host.memory)]
    )

    @routes.get("", responses=errors(404))
    async def list_sessions(
        request: Request,
        response: Response,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        before: Annotated[float | None, Query(allow_inf_nan=False)] = None,
    ) -> SessionList:
        """The most recently used first."""
        user = await chat_user(request)
        found = await host.sessions.recent(user.owner, limit + 1, before)
        response.headers["cache-control"] = "no-store"
        return SessionList(
            sessions=[SessionSummary.model_validate(summary) for summary in found[:limit]],
            next=found[limit - 1].updated_at if len(found) > limit else None,
            agents=list(agents_for(config_of(request), user)),
            is_approver=is_approver(config_of(request), user),
        )

    @routes.get("/{id}", response_model=SessionView, responses=errors(404))
    async def read_session(
        request: Request,
        id: str,
        format: Annotated[str, Query(json_schema_extra={"enum": [*FRONTENDS]})] = "events",
        files: Files = "data",
    ) -> Response:
        """For a frontend that replays a running turn whole, that turn's replies are left out."""
        user = await chat_user(request)
        if (kind := FRONTENDS.get(format)) is None:
            raise HarnessError(f"format: expected one of {', '.join(FRONTENDS)}")
        await make_room(host, request, user, id)
        stored = await require_session(host, request, user, id)
        session = stored.session if kind.resumes_by_id else stored.turn_start
        notes = [note for note in stored.notes if note.position <= len(session["messages"])]
        delivery, share = file_delivery(host, request, user, id, files), share_of(request)
        view = view_of(config_of(request), stored, session, user)
        view = await run_work("chat", share.is_long, delivery.view, view)
        is_native = kind is NativeRequest
        shown: dict[str, Any] = {
            "id": id,
            **(conversation(view, notes) if is_native else {"messages": kind.history(view, notes)}),
            "agent": stored.agent,
            "title": stored.title,
            "createdAt": stored.created_at,
            "updatedAt": stored.updated_at,
            "running": stored.is_running,
            "waiting": bool(open_rounds(stored.session)) and not stored.is_running,
            "lastEventId": stored.folded_event,
        }
        return session_reply(shown, delivery, is_large=share.booked > 0)

    @routes.get("/{id}/files/{file}", response_class=Response, responses=_FILE | errors(404))
    async def read_file(
        request: Request,
        id: str,
        file: str,
        name: Annotated[str, Query(description="What a browser saves it as.")] = "",
    ) -> Response:
        """What a link of `files=links` leads to."""
        files = host.files_of(await chat_user(request), id)
        if not (is_session_id(id) and file.isalnum() and (found := await files.find(file))):
            raise HttpError(404, "unknown_file", "you have no session with this file")
        return file_reply(files, found, name)

    @routes.delete("/{id}", status_code=204, responses=errors(404))
    async def delete_session(request: Request, id: str) -> None:
        """A running turn is stopped first."""
        user = await chat_user(request)
        await stop_turn(host, request, user, id, "the session was deleted")
        await host.sessions.delete(user.owner, id)

    return routes
