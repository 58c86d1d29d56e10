"""Signed reasoning, a line of text, and a call that is cut once. Then a further turn.

The provider refuses a request with anything of the attempt that broke, or without the ids,
signatures and text of the one that did not.
"""

from itertools import product

import pytest

from lastword.drill.answers import PROSE
from tests.twin.cells import Cell
from tests.twin.clients import HTTP_CLIENTS
from tests.twin.clients.agents import CodingAgent, OpenCode
from tests.twin.runs import run_once

PATIENCE = 600
AGENTS = [name for name, client in HTTP_CLIENTS.items() if client.runner in (CodingAgent, OpenCode)]
REQUESTS = 3  # for the call, for the answer, and for the further turn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]
every_agent = pytest.mark.parametrize("agent", AGENTS)


@pytest.fixture(scope="module")
def turns():
    routes = ("rescue+retries", "guard+retries")
    cells = [Cell(a, "cut-in-call-and-a-further-turn", r) for a, r in product(AGENTS, routes)]
    return {(cell.client, cell.mode): seen for cell, seen in run_once(cells, PATIENCE).items()}


@every_agent
def test_with_rescue_it_never_learns_of_the_cut(turns, agent):
    seen = turns[agent, "rescue"]
    assert seen.reaction == "whole" and PROSE in seen.text, seen
    assert (seen.tool_runs, seen.requests, seen.attempts) == (1, REQUESTS, REQUESTS + 1), seen


@every_agent
def test_with_guard_it_asks_again_or_sends_back_what_broke(turns, agent):
    seen = turns[agent, "guard"]
    has_asked_again = seen.reaction == "whole" and seen.requests > REQUESTS
    assert has_asked_again or "from an attempt that broke" in seen.errors, seen
