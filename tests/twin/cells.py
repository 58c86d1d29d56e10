"""A cell is a client in a trouble, on one route to the provider."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tests.twin.clients import CLIENTS
from tests.twin.troubles import TROUBLES

DIRECT = "direct"
MODES = ("observe", "guard", "rescue", "hold")
ROUTES = [
    mode + extra
    for mode, extra in product(MODES, ("", "+retries", "+fallback", "+retries+fallback"))
]
RETRIES = 2


class Cell(NamedTuple):
    client: str
    trouble: str
    route: str

    def __str__(self):
        return " ".join(self)

    @property
    def twin(self):
        return self._replace(route=DIRECT)

    @property
    def mode(self):
        return self.route.partition("+")[0]


@dataclass(frozen=True)
class Seen:
    """What the client's user saw, and what it cost."""

    reaction: str  # whole, silent, raises, or waits: it was still at it when the rig stopped it
    text: str
    errors: str
    seconds: float  # from the provider's first request
    requests: int  # that the client sent
    attempts: int  # that reached a provider
    unstreamed: int  # of those
    tool_runs: int
    posts: int = 0  # attempts over HTTP
    chained: int = 0  # attempts on a socket that named a previous response


def all_cells():
    return [
        Cell(client, trouble, route)
        for client, trouble, route in product(CLIENTS, TROUBLES, ROUTES)
        if CLIENTS[client].meets(TROUBLES[trouble]) and not TROUBLES[trouble].has_further_turn
    ]
