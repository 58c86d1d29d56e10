"""/api/approvals: the calls in others' sessions that are reserved for this user to decide."""

import hashlib
from contextlib import aclosing
from itertools import accumulate
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from lastword.api.bodies import reading_json
from lastword.api.context import chat_user, config_of, holding_memory, share_of
from lastword.api.errors import errors, or_json
from lastword.api.replies import json_reply, session_reply
from lastword.api.sessions import Camel
from lastword.chat.event_stream import with_ending
from lastword.chat.files import FileDelivery
from lastword.chat.host import SESSION_COPIES, Host, Started, view_of
from lastword.chat.store.approvals import Entry, Waiting, read_waiting, waiting_for
from lastword.net.errors import HttpError
from lastword.runtime.auth.users import User
from lastword_harness import events
from lastword_harness.content.messages import Status, ToolUsePart
from lastword_harness.content.statuses import INTERRUPTED
from lastword_harness.frontends.base import is_session_id
from lastword_harness.frontends.native import NativeRequest, Ruling, conversation
from lastword_harness.sessions.session import reserved_calls
from lastword_harness.support.long_work import run_work

MAX_REASON_LENGTH = 10_000
PAGE_BYTES = 1 << 20  # of rounds. The one that passes it is the last of its page


class PendingApproval(Camel):
    id: str
    name: str = Field(description="The tool's.")
    input: dict[str, Any]
    user: str | None = Field(description="The `sub` of the session's owner.")
    agent: str
    title: str
    since: float = Field(description="Unix seconds.")


class ApprovalList(Camel):
    approvals: list[PendingApproval]
    next: float | None = Field(description="The `after` of the next page, if there is one.")


class ApprovalView(PendingApproval):
    messages: list[dict[str, Any]]
    notes: list[dict[str, Any]]
    pending: dict[str, Any] | None = None
    deferred: list[dict[str, Any]] | None = None


class ApprovalDecision(Ruling):
    reason: str = Field("", max_length=MAX_REASON_LENGTH, description="The model is told of it.")


class Decided(Camel):
    approved: bool
    by: str
    output: str | None = Field(description="The call's result, unless a page is to run it.")
    is_error: bool
    status: Status | None


def approval_routes(host: Host) -> APIRouter:
    routes = APIRouter(
        prefix="/api/approvals", tags=["approvals"], dependencies=[holding_memory(host.memory)]
    )
    database = host.sessions.database

    async def queue_of(user: User, **which: Any) -> list[Entry]:
        """Nobody decides their own call. But an access token is no one person."""
        own = None if user.id is None else user.owner
        return await waiting_for(database, user.meets, not_of=own, **which)

    async def read(request: Request, entries: list[Entry]) -> list[Waiting]:
        await share_of(request).grow_to(SESSION_COPIES * sum(entry.size for entry in entries))
        return await read_waiting(database, entries)

    async def find(request: Request, user: User, id: str) -> tuple[Waiting, ToolUsePart]:
        """To anyone else, it does not exist."""
        key = id.partition("-")[0]
        entries = await queue_of(user, key=key) if is_session_id(key) else []
        for waiting in await read(request, entries):
            if call := _decidable(waiting, user).get(id):
                return waiting, call
        raise _gone()

    @routes.get("", response_model=ApprovalList, responses=errors(404))
    async def list_approvals(
        request: Request,
        limit: Annotated[int, Query(ge=1, le=1000, description="Of sessions.")] = 100,
        after: Annotated[float, Query(allow_inf_nan=False)] = 0,
    ) -> Response:
        """What waits for you, the oldest first."""
        user = await chat_user(request)
        found = await queue_of(user, after=after, limit=limit + 1)
        starts = accumulate((entry.size for entry in found), initial=0)
        page = [e for e, start in zip(found[:limit], starts, strict=False) if start < PAGE_BYTES]
        shown = {
            "approvals": [
                _summary(waiting, id, call)
                for waiting in await read(request, page)
                for id, call in _decidable(waiting, user).items()
            ],
            "next": page[-1].since if len(found) > len(page) else None,
        }
        return session_reply(shown, None, is_large=True)

    @routes.get("/{id}", response_model=ApprovalView, responses=errors(404))
    async def read_approval(request: Request, id: str) -> Response:
        """The call with its conversation, for as long as it waits."""
        user = await chat_user(request)
        waiting, call = await find(request, user, id)
        owner, session_id, share = User(**waiting.asker), waiting.round["id"], share_of(request)
        await host.make_room(owner, session_id, share)
        stored = await host.sessions.load(owner.owner, session_id)
        if stored is None or stored.key != waiting.key:
            raise _gone()
        files = FileDelivery(host.files_of(owner, session_id), "data")
        view = view_of(config_of(request), stored, stored.session, user)
        view = await run_work("chat", share.is_long, files.view, view)
        shown = _summary(waiting, id, call) | conversation(view, stored.notes)
        return session_reply(shown, files, share.booked > 0)

    @routes.post(
        "/{id}",
        response_model=Decided,
        responses=errors(404, 408, 409, 413, 429, 502),
        openapi_extra={"requestBody": {"required": True, **or_json({}, ApprovalDecision)}},
    )
    async def decide(request: Request, id: str) -> Response:
        """It answers once the call has its result. The owner's turn then goes on."""
        user = await chat_user(request)
        async with reading_json(request, has_history=False) as posted:
            decided = await posted.parse(ApprovalDecision)
        waiting, call = await find(request, user, id)
        decision = {"id": call["id"], **dict(decided)}
        asked = NativeRequest.parse({"sessionId": waiting.round["id"], "approval": decision})
        owner, share = User(**waiting.asker), share_of(request)
        started = await host.start(config_of(request), owner, asked, None, share, user, waiting.key)
        result = await _result_of(call, started)
        said = {"output": result and result.output, "isError": bool(result and result.is_error)}
        said["status"] = result and result.status
        return json_reply({"approved": decided.approved, "by": user.name, **said})

    return routes


def _decidable(waiting: Waiting, user: User) -> dict[str, ToolUsePart]:
    """By an id that fits in a path, as a model's own may not."""
    return {
        f"{waiting.key}-{_digest(call['id'])}": call
        for call, approvers in reserved_calls(waiting.round)
        if user.meets(approvers)
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _summary(waiting: Waiting, id: str, call: ToolUsePart) -> dict[str, Any]:
    return {
        "id": id,
        "name": call["name"],
        "input": call["input"],
        "user": waiting.asker["id"],
        "agent": waiting.agent,
        "title": waiting.title,
        "since": waiting.since,
    }


async def _result_of(call: ToolUsePart, started: Started) -> events.ToolResult | None:
    """While we listen, no new message of the owner's can stop the tool halfway."""
    assert started.events is not None
    is_decided = False
    async with aclosing(with_ending(started.events)) as batches:
        async for batch in batches:
            for _, event in batch:
                match event:
                    case events.Approval(id) if id == call["id"]:
                        is_decided = True
                    case events.ToolResult(id) if id == call["id"] and is_decided:
                        return event
                    case events.Error() if is_decided:  # a failure would invite a second decision
                        return events.no_result(events.use_of(call), "unknown", INTERRUPTED)
                    case events.Error(message):
                        raise HttpError(502, "turn_failed", message)
    return None


def _gone() -> HttpError:
    return HttpError(404, "unknown_approval", "no call with this id waits for your decision")
