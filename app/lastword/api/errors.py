"""The errors of Lastword's own routes: their one shape, and how OpenAPI describes them."""

import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from lastword.api.replies import json_reply
from lastword.database import DatabaseError
from lastword.net.errors import HttpError, LimitError
from lastword.records.metrics.refusals import Refusals
from lastword_harness import HarnessError
from lastword_harness.frontends.base import StaleRequestError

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
    408: "The body stopped arriving.",
    409: "The session has a running turn, or the request does not fit it.",
    410: "The events are no longer kept. Read the session instead.",
    413: "The body or the message is too large.",
    429: "The user is at a limit on turns.",
    502: "The turn failed.",
    503: "The database can't be used, or the server is busy or shutting down.",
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


def handle_errors(api: FastAPI, refusals: Refusals) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        failure = _as_http_error(error)
        if isinstance(failure, LimitError):
            refusals.note(failure.limit)
        headers = {"www-authenticate": "Bearer"} if failure.status == 401 else {}
        if failure.status == 408:
            headers["connection"] = "close"
        if failure.status in (429, 503):
            headers["retry-after"] = "5"
        problem = {"message": f"Lastword: {failure.message}", "code": failure.code}
        return json_reply({"error": problem}, failure.status, headers)

    for kind in (HttpError, HarnessError, RequestValidationError, ClientDisconnect, DatabaseError):
        api.add_exception_handler(kind, handle)


def _as_http_error(error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
        case StaleRequestError():
            return HttpError(409, "stale_request", str(error))
        case RequestValidationError():
            problem = error.errors()[0]
            return HttpError(400, "invalid_request", f"{problem['loc'][1]}: {problem['msg']}")
        case DatabaseError():
            logger.warning("the database can't be used: %s", error)
            return HttpError(503, "database_unavailable", "the database can't be used: see the log")
    return HttpError(400, "invalid_request", str(error) or "the request was cut short")
