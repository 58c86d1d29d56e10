"""What Lastword's own JSON routes share: their errors, and how they read a body."""

import json
import logging
import math
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from lastword.refusal import Refusal
from lastword.store.database import DatabaseError
from lastword.store.migrate import NewerDatabaseError
from lastword_harness import HarnessError
from lastword_harness.frontends.base import StaleRequestError, dump

MAX_DEPTH = 100
logger = logging.getLogger(__name__)


class Problem(BaseModel):
    message: str
    code: str


class ErrorReply(BaseModel):
    error: Problem


_MEANINGS = {
    400: "The request is malformed. The message names the field.",
    401: "A token is needed, or is refused.",
    403: "This client, host or origin is not allowed.",
    404: "There is no such thing.",
    409: "The session has a running turn, or the request does not fit it.",
    410: "The events are no longer kept. Read the session instead.",
    413: "The body or the message is too large.",
    429: "The user is at a limit on turns.",
    503: "The database can't be used, or the server is shutting down.",
}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For OpenAPI. Any protected route can give the first four."""
    every = sorted({400, 401, 403, 503, *statuses})
    return {status: or_json({"description": _MEANINGS[status]}, ErrorReply) for status in every}


def or_json(described: dict[str, Any], *models: type[BaseModel]) -> dict[str, Any]:
    """For OpenAPI: a request or reply that may also be any of these, which `openapi` must list."""
    content = described.get("content", {})
    schemas = [content["application/json"]["schema"]] if "application/json" in content else []
    schemas += [{"$ref": f"#/components/schemas/{model.__name__}"} for model in models]
    schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    return described | {"content": content | {"application/json": {"schema": schema}}}


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **(headers or {})}
    return Response(dump(value), status, headers, "application/json")


async def read_json(request: Request, limit: int) -> dict[str, Any]:
    too_large = Refusal(
        413, "request_too_large", f"the body is over max_chat_bytes ({limit} bytes)"
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise too_large
    try:
        value = json.loads(body, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise HarnessError(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise HarnessError("the body must be a JSON object")
    if _is_too_deep(value):
        raise HarnessError(f"the body is nested more than {MAX_DEPTH} deep")
    return value


def handle_errors(api: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        headers = {"www-authenticate": "Bearer"} if refusal.status == 401 else {}
        if refusal.status in (429, 503):
            headers["retry-after"] = "5"
        problem = {"message": f"Lastword: {refusal.message}", "code": refusal.code}
        return json_reply({"error": problem}, refusal.status, headers)

    stores = (DatabaseError, NewerDatabaseError)
    for kind in (Refusal, HarnessError, RequestValidationError, ClientDisconnect, *stores):
        api.add_exception_handler(kind, handle)


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case StaleRequestError():
            return Refusal(409, "stale_request", str(error))
        case RequestValidationError():
            problem = error.errors()[0]
            return Refusal(400, "invalid_request", f"{problem['loc'][1]}: {problem['msg']}")
        case DatabaseError() | NewerDatabaseError():
            logger.warning("the database can't be used: %s", error)
            return Refusal(503, "database_unavailable", "the database can't be used: see the log")
    return Refusal(400, "invalid_request", str(error) or "the request was cut short")


def _finite(text: str) -> float:
    """Python would write the others back as words that no client can parse."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:32]} is not a finite number")
    return number


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [x for items in inner for x in items if isinstance(x, dict | list)]):
            return False
    return True
