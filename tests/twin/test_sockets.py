"""The clients on a WebSocket, in each mode. `python -m tests.twin websocket` runs every cell."""

from itertools import product

import pytest

from tests.twin import page
from tests.twin.cells import Cell
from tests.twin.clients import SOCKET_CLIENTS
from tests.twin.runs import Runs

PATIENCE = 600
ROUTES = ("observe", *page.ROUTES[1:])
TROUBLES = ("healthy", *page.SOCKET_TROUBLES)
CELLS = [Cell(*words) for words in product(SOCKET_CLIENTS, TROUBLES, ROUTES)]
# The whole reply and its error come in one read, while a retry is still possible.
CELLS += [Cell(client, "lone-error-in-first-reply", "guard+retries") for client in SOCKET_CLIENTS]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]


@pytest.fixture(scope="module")
def runs():
    return Runs(CELLS, PATIENCE)


def test_no_cell_is_worse_than_direct(runs):
    assert not runs.worse, "\n".join(map(runs.explain, runs.worse))


@pytest.mark.parametrize(("client", "route"), list(product(SOCKET_CLIENTS, ROUTES)))
def test_a_tool_conversation_stays_on_its_socket(runs, client, route):
    cell = Cell(client, "healthy", route)
    seen, direct = runs.seen[cell][-1], runs.seen[cell.twin][-1]
    assert (seen.reaction, seen.tool_runs, seen.posts) == ("whole", 1, 0), seen
    assert seen.chained == direct.chained > 0, seen
    assert seen.requests == seen.attempts == direct.requests, seen


def test_no_break_sends_a_client_to_http_or_has_a_tool_run_twice(runs):
    for cell in CELLS:
        seen = runs.seen[cell][-1]
        assert seen.posts == 0 or cell.trouble.startswith("handshake"), (cell, seen)
        assert max(seen.tool_runs, seen.text.count("pay(")) <= 1, (cell, seen)


def test_outside_observe_no_client_is_left_waiting(runs):
    waiting = [cell for cell in CELLS if any(s.reaction == "waits" for s in runs.seen[cell])]
    assert not [cell for cell in waiting if cell.mode != "observe"]


def test_the_docs_show_what_is_measured(runs):
    assert page.of_sockets(runs.seen) in page.PAGE.read_text(encoding="utf-8")
