"""/api/chat: start a turn, come back to one, or stop it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel

from lastword.api.bodies import Posted, reading_json
from lastword.api.context import (
    Files,
    chat_user,
    check_access,
    config_of,
    file_delivery,
    find_session,
    holding_memory,
    identify,
    make_room,
    share_of,
    stop_turn,
)
from lastword.api.errors import errors, or_json
from lastword.api.ignored import WARNING_HEADER, IgnoredFieldsWarner
from lastword.api.replies import session_reply
from lastword.chat.completion import Completion, is_completion
from lastword.chat.event_stream import EventStream
from lastword.chat.files import FileForm
from lastword.chat.host import Host, require_agents, view_of
from lastword.chat.store.leases import Lease
from lastword.chat.store.rows import Stored
from lastword.chat.whole_reply import WholeReply, whole_reply
from lastword.net.asgi import request_of
from lastword.net.errors import HttpError
from lastword.runtime.auth.users import User
from lastword.runtime.service import Service
from lastword_harness import HarnessError
from lastword_harness.frontends import ASSISTANT_UI, FRONTENDS, PROTOCOLS, frontend_of
from lastword_harness.frontends.base import ChatRequest
from lastword_harness.frontends.completion import CompletionRequest
from lastword_harness.frontends.native import NativeRequest
from lastword_harness.support.long_work import run_work

SESSION_HEADER = "x-lastword-session-id"
AgentName = Annotated[
    str | None, Query(description="The agent of a new session, if not `default`.")
]
_QUERY = {"agent", "files"}
_UNKNOWN_CLIENT = (
    "message: expected a string. Or send what a known client does: threadId and runId, "
    "messages with parts, or provider and messages"
)
_NOT_ASSISTANT_UI = "expected threadId and runId, or messages with parts"
_STREAM: dict[int | str, Any] = {
    200: {
        "description": "The turn's events, in the client's own protocol.",
        "content": {"text/event-stream": {"schema": {"type": "string"}}},
        "headers": {
            SESSION_HEADER: {"schema": {"type": "string"}, "required": True},
            WARNING_HEADER: {"schema": {"type": "string"}, "description": "What was ignored."},
        },
    }
}


class ProviderReply(BaseModel):
    """For `@adia-ai/llm` alone: an answer or an error, in the format of the provider it named."""


class Stopped(BaseModel):
    stopped: bool  # false if no turn was running


def chat_routes(service: Service, host: Host) -> APIRouter:
    routes = APIRouter(
        prefix="/api/chat", tags=["chat"], dependencies=[holding_memory(host.memory)]
    )
    warner = IgnoredFieldsWarner()

    async def converse(
        request: Request, user: User, asked: ChatRequest, agent: str | None, form: FileForm
    ) -> Response:
        if isinstance(asked, NativeRequest) and (unknown := request.query_params.keys() - _QUERY):
            raise HarnessError(f"?{min(unknown):.200}: the query takes only agent and files")
        started = await host.start(config_of(request), user, asked, agent, share_of(request))
        session_id = started.view.session["id"]
        is_long = share_of(request).is_long
        dropped = await run_work("chat", is_long, asked.dropped, started.view.session)
        ignored = [*started.ignored, *dropped]
        if agent and agent != started.agent:
            ignored.insert(0, f"?agent={agent}")
        headers = _naming(session_id) | warner.warn(ignored)
        files = file_delivery(host, request, user, session_id, form)
        batches = started.events and files.events(started.events)
        if not asked.streams:
            whole = await whole_reply(batches, started.view, request.receive)
            status = 502 if whole.get("type") == "error" else 200
            return session_reply(whole, files, is_long, status, headers)
        encoder = await run_work("turn", is_long, lambda: asked.encoder(files.view(started.view)))
        headers |= asked.reply_headers
        interval = config_of(request).settings.keep_alive
        return EventStream(batches, encoder, files, headers, service.shutdown, interval, is_long)

    async def resumed(
        request: Request,
        user: User,
        stored: Stored,
        kinds: Sequence[type[ChatRequest]],
        after: int | None,
        form: FileForm,
    ) -> Response:
        kind = FRONTENDS[stored.frontend] if kinds or after is None else NativeRequest
        if kinds:  # of the path's, that with the turn's own protocol
            kind = next((each for each in kinds if issubclass(each, kind)), kinds[-1])
        after = after if kind.resumes_by_id else None
        if not stored.is_running and (after is None or after >= stored.last_event):
            return Response(status_code=204)
        config, id = config_of(request), stored.session["id"]
        files = file_delivery(host, request, user, id, form)
        view, is_long = view_of(config, stored, stored.turn_start, user), share_of(request).is_long
        view = await run_work("turn", is_long, files.view, view)
        encoder = kind.replay_encoder(view, request.query_params)
        turn = await host.sessions.turn_after(stored, after) if after else stored.turn
        if turn is None:
            words = "the events after this Last-Event-ID are no longer kept: reload the session"
            raise HttpError(410, "events_expired", words)
        batches = files.events(host.turns.follow(Lease(stored.key, turn), after or 0))
        headers = {**_naming(id), **kind.reply_headers}
        made_from = batches, encoder, files, headers, service.shutdown, config.settings.keep_alive
        return EventStream(*made_from, is_long, after or 0)

    async def complete(request: Request, posted: Posted) -> Response:
        check_access(request)
        asked = await posted.parse(CompletionRequest)
        made_from = service, config_of(request), request_of(request.scope), asked
        completion = await run_work("chat", posted.is_large, Completion, *made_from)
        share_of(request).release()  # the relay counts what is written from it
        return completion

    @routes.post("", **_posting(*PROTOCOLS, CompletionRequest))
    async def chat(request: Request, agent: AgentName = None, files: Files = "data") -> Response:
        """Any of the clients below, told apart by the body."""
        user = await identify(request)
        async with reading_json(request) as posted:
            body = posted.body
            kind = frontend_of(body)
            if kind in (None, NativeRequest) and is_completion(body):
                return await complete(request, posted)
            require_agents(config_of(request))
            if kind is None:
                raise HarnessError(_UNKNOWN_CLIENT)
            asked = await posted.parse_chat(kind)
        del posted, body  # before the collector's next walk
        return await converse(request, user, asked, agent, files)

    @routes.post("/completion", **_posting(CompletionRequest))
    async def completion(request: Request) -> Response:
        """`@adia-ai/llm` in proxy mode: the provider's own reply, guarded, on a lent key."""
        check_access(request)
        async with reading_json(request, has_history=False) as posted:
            return await complete(request, posted)

    def own_route(kinds: Sequence[type[ChatRequest]]) -> Callable[..., Awaitable[Response]]:
        async def chat_with(
            request: Request, agent: AgentName = None, files: Files = "data"
        ) -> Response:
            user = await chat_user(request)
            async with reading_json(request, kinds[0].resends_history) as posted:
                if not (kind := frontend_of(posted.body, kinds) if kinds[1:] else kinds[0]):
                    raise HarnessError(_NOT_ASSISTANT_UI)
                asked = await posted.parse_chat(kind)
            del posted
            return await converse(request, user, asked, agent, files)

        return chat_with

    def resume_route(kinds: Sequence[type[ChatRequest]]) -> Callable[..., Awaitable[Response]]:
        async def resume(
            request: Request,
            id: str,
            last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
            files: Files = "data",
        ) -> Response:
            """With `Last-Event-ID`, the native events after it. Without, the running turn from its
            start, in the protocol of the path or else of the client that began it."""
            user = await chat_user(request)
            await make_room(host, request, user, id)
            stored = await find_session(host, request, user, id)
            if stored is None:  # useChat asks before its first message, too
                return Response(status_code=204)
            return await resumed(request, user, stored, kinds, last_event_id, files)

        return resume

    async def stop(request: Request, id: str) -> Stopped:
        """Close the model's request and cancel the tools. It answers once the turn has ended."""
        user = await chat_user(request)
        return Stopped(stopped=await stop_turn(host, request, user, id, "the turn was stopped"))

    resuming = _STREAM | errors(404, 410) | {204: {"description": "There is nothing to resume."}}
    for kind in PROTOCOLS:
        about: Any = {"summary": f"Chat: {kind.frontend}", "description": kind.__doc__}
        routes.post(f"/{kind.frontend}", **_posting(kind), **about)(own_route((kind,)))
    about = {"name": "assistant_ui", "description": "assistant-ui, with either of its runtimes."}
    routes.post("/assistant-ui", **_posting(*ASSISTANT_UI), **about)(own_route(ASSISTANT_UI))
    own_paths = [(f"/{kind.frontend}", (kind,)) for kind in PROTOCOLS]
    for base, kinds in (*own_paths, ("/assistant-ui", ASSISTANT_UI), ("", ())):
        stream = routes.get(f"{base}/{{id}}/stream", response_class=Response, responses=resuming)
        stream(resume_route(kinds))
        routes.post(f"{base}/{{id}}/stop", responses=errors(404))(stop)
    return routes


def _naming(session_id: str) -> dict[str, str]:
    return {SESSION_HEADER: quote(session_id, safe=":@=+,")}


def _posting(*bodies: type[BaseModel]) -> dict[str, Any]:
    """OpenAPI for a route that reads its own body, under a cap."""
    responses = _STREAM | errors(404, 408, 409, 413, 429)
    if NativeRequest in bodies:
        responses[200] = or_json(responses[200], WholeReply)
        responses[502] = or_json(
            {"description": "`stream` is false, and the turn failed."}, WholeReply
        )
    if CompletionRequest in bodies:
        responses["default"] = {"description": "The provider's own status, or 502 for no reply."}
        responses = {status: or_json(reply, ProviderReply) for status, reply in responses.items()}
    body = {"required": True, **or_json({}, *bodies)}
    return {
        "response_class": Response,
        "responses": responses,
        "openapi_extra": {"requestBody": body},
    }
