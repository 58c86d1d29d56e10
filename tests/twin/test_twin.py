"""A seeded sample of the cells. `python -m tests.twin` runs them all."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest

from tests.support.programs import ROOT
from tests.twin import page, verdict
from tests.twin.cells import Cell, Seen, all_cells
from tests.twin.clients import HTTP_CLIENTS
from tests.twin.runs import Runs

SEED, FOR_EACH_CLIENT, PATIENCE = 1, 8, 900
SDKS = [name for name in HTTP_CLIENTS if name.startswith(("python/", "node/"))]
SHORTENED_CALL = Cell("langchain-openai/openai-chat", "cut-in-first-reply", "guard")
# For each row of the table of endings and each rule of retries, a cell that is worse without it.
TELLING = [
    Cell(*words.split())
    for words in (
        "python/openai/openai-chat 503-for-1s guard+retries",
        "python/openai/openai-chat 503-and-404-at-the-fallback guard+fallback",
        "python/openai/openai-responses 503-in-first-reply guard+fallback",
        "python/anthropic/anthropic-messages padded-silence guard+retries",
        "python/google-genai/gemini reset-after-checkpoint hold",
        "python/cohere/cohere-chat unstreamed-cut-lasting guard",
        "node/openai/openai-chat unstreamed-reset-lasting guard",
        "node/ai/openai-chat reset-at-start hold",
        "node/ai/gemini cut-lasting hold",
        "node/ai/openai-responses 503-in-second-reply guard+fallback",
        "claude-code reset-once guard",
        "claude-code 503-for-5s guard+retries",
        "codex 503-in-first-reply hold+fallback",
        "gemini-cli error-event-once hold",
        "opencode/openai-chat cut-once hold",
        "go reset-lasting hold",
        "codex slow-answer hold",
        "codex slow-call rescue+retries",
        "langchain-anthropic/anthropic-messages padded-silence guard+retries",
        "langchain-anthropic/anthropic-messages hidden-reasoning rescue+retries",
        "langchain-openai/openai-chat slow-call rescue+retries",
        "langchain-openai/openai-chat cut-after-slow-reasoning rescue+retries",
        "langchain-openai/openai-responses cut-early-and-then-a-lull rescue+retries",
    )
]


def sample():
    random, cells = Random(SEED), all_cells()
    drawn = (
        random.sample([c for c in cells if c.client == n], FOR_EACH_CLIENT) for n in HTTP_CLIENTS
    )
    healthy = [Cell(client, "healthy", "guard") for client in HTTP_CLIENTS]
    shown = [cell for pair in product(SDKS, page.FAULTS) for cell in page.cells_of(*pair)[1:]]
    chosen = [*(cell for some in drawn for cell in some), *healthy, *shown, *TELLING]
    return list(dict.fromkeys([*chosen, SHORTENED_CALL]))


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE)
class TestSample:
    @pytest.fixture(scope="class")
    @staticmethod
    def runs():
        return Runs(sample(), PATIENCE)

    def test_no_cell_is_worse_than_direct(self, runs):
        assert not runs.worse, "\n".join(map(runs.explain, runs.worse))

    def test_every_client_gets_a_healthy_answer(self, runs):
        reactions = {
            runs.seen[Cell(name, "healthy", "guard")][-1].reaction for name in HTTP_CLIENTS
        }
        assert reactions == {"whole"}

    def test_the_docs_show_what_is_measured(self, runs):
        pairs, said = list(product(SDKS, page.FAULTS)), page.entries()
        assert {pair: page.entry(runs.seen, *pair) for pair in pairs} == {p: said[p] for p in pairs}

    def test_the_readmes_shortened_tool_call(self, runs):
        direct, guarded = runs.seen[SHORTENED_CALL.twin][-1], runs.seen[SHORTENED_CALL][-1]
        whole = "pay(account='A-17', note='only after 1 May')"
        shortened = "pay(account='A-17', note='')"
        assert whole in runs.seen[SHORTENED_CALL._replace(trouble="healthy")][-1].text
        assert shortened in direct.text and direct.reaction == "silent", direct
        assert "Lastword: " in guarded.errors and "pay(" not in guarded.text, guarded
        readme = (ROOT / "README.md").read_text(encoding="utf-8")
        assert whole in readme and shortened in readme


WHOLE = Seen("whole", "", "", seconds=1, requests=1, attempts=1, unstreamed=0, tool_runs=1)
RAISES, SILENT = (replace(WHOLE, reaction=word) for word in ("raises", "silent"))


@pytest.mark.parametrize(
    ("seen", "direct", "harms"),
    [
        (RAISES, WHOLE, [verdict.LOST]),
        (SILENT, RAISES, [verdict.HIDDEN]),
        (SILENT, SILENT, [verdict.SILENT]),
        (replace(RAISES, requests=2, attempts=2), RAISES, [verdict.MORE]),
        (replace(WHOLE, seconds=9), WHOLE, [verdict.SLOWER]),
        (replace(WHOLE, tool_runs=2), WHOLE, [verdict.TWICE]),
        (replace(WHOLE, unstreamed=1), WHOLE, [verdict.UNSTREAMED]),
        (replace(WHOLE, requests=2, attempts=2, seconds=9), RAISES, []),
        (replace(RAISES, attempts=3, seconds=9), RAISES, []),
        (replace(RAISES, attempts=3, seconds=19), RAISES, [verdict.SLOWER]),
    ],
)
def test_what_counts_as_worse(seen, direct, harms):
    assert verdict.unexcused(Cell("go", "cut-lasting", "guard+retries"), seen, direct) == harms


def test_a_client_that_leaves_its_socket_for_http_is_worse_off():
    cell = Cell("codex/websocket", "healthy", "guard")
    assert verdict.unexcused(cell, replace(WHOLE, posts=1), WHOLE) == [verdict.OFF_SOCKET]
