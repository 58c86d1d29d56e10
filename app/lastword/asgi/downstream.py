"""What a route may have of its client: the plain request, word that it left, or its connection."""

from collections.abc import Awaitable, Callable

from starlette.types import Receive, Scope

from lastword.http.downstream import Downstream
from lastword.http.request import Request

# Keys in the scope's state.
REQUEST = "lastword.request"
SUCCESSOR = "lastword.successor"


def request_of(scope: Scope) -> Request:
    request: Request = scope["state"][REQUEST]
    return request


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def hand_over(scope: Scope, successor: Callable[[Downstream], Awaitable[None]]) -> None:
    """In place of a reply. Once FastAPI has returned, `successor` answers, with no ASGI between."""
    scope["state"][SUCCESSOR] = successor
