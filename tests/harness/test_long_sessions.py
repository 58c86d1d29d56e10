"""Summaries of what is trimmed, and a context limit that a refusal has taught."""

import json
import re
from dataclasses import replace

import pytest

from lastword_harness import Agent, Failure, HarnessError, Limits, Model, Reply, load_session
from lastword_harness.content.sizes import estimate
from lastword_harness.events import Usage
from tests.harness.turns import play

FILLER = "Tell me more about the weather. " * 6


class Clerk(Model):
    """It answers with the order numbers in its request, and so can know only what it is sent."""

    def __init__(self, window=10**9, name="small"):
        self.window, self.name = window, name
        self.sizes, self.refusals, self.summaries = [], 0, 0
        self.summary_outcome = "completed"

    async def reply(self, request, on_delta):
        if (size := sum(map(estimate, request.messages))) > self.window:
            self.refusals += 1
            return Reply(outcome="error", failure=Failure("too long", too_long=True))
        self.sizes.append(size)
        is_summary = "notes" in request.system_text
        self.summaries += is_summary
        # Its own answers are in lower case, so that they carry nothing forward.
        orders = " ".join(sorted(set(re.findall(r"ORD-\d+", json.dumps(request.messages)))))
        text = (orders if is_summary else orders.lower()) or "None."
        await on_delta("text", text)
        outcome = self.summary_outcome if is_summary else "completed"
        return Reply(outcome=outcome, parts=[{"type": "text", "text": text}], usage=Usage(1, 1))


def clerk(tokens=600, model=None, **config):
    return Agent(model or Clerk(), limits=Limits(context_tokens=tokens), **config)


async def chat(agent, turns, session=None):
    """Gives the last turn's events, and the session."""
    if session is None:
        _, session = await play(agent, "My order is ORD-77.", message_id="first")
    for turn in range(turns):
        session = load_session(json.dumps(session))
        seen, session = await play(agent, FILLER, session, message_id=f"m{turn}")
        assert "".join(e.text for e in seen if e.type == "text") == seen[-1].text
    return seen, session


@pytest.mark.parametrize("config", [{}, {"trim": lambda messages, budget: messages[-5:]}])
@pytest.mark.parametrize(("summarise", "answer"), [(True, "ord-77"), (False, "None.")])
async def test_turn_30_knows_the_order_number_only_with_a_summary(summarise, answer, config):
    agent = clerk(summarise=summarise, **config)
    seen, session = await chat(agent, 29)
    assert (seen[-1].text, len(session["messages"])) == (answer, 60)
    assert max(agent.model.sizes) <= 600
    assert ("memory" in session, bool(agent.model.summaries)) == (summarise, summarise)


async def test_a_summary_is_not_made_for_every_turn_and_counts_in_the_usage():
    agent, session, calls = clerk(2000, summarise=True), None, 0
    for _ in range(60):
        seen, session = await play(agent, FILLER, session)
        calls += seen[-1].usage.input
    assert 0 < agent.model.summaries < 15
    assert calls == 60 + agent.model.summaries


@pytest.mark.parametrize("outcome", ["transport_closed", "incomplete", "refusal"])
async def test_a_broken_summary_is_never_kept_and_a_later_turn_makes_up_for_it(outcome):
    agent = clerk(summarise=True)
    agent.model.summary_outcome = outcome
    seen, session = await chat(agent, 12)
    assert (seen[-1].outcome, "memory" in session) == ("completed", False)
    agent.model.summary_outcome = "completed"
    seen, _ = await chat(agent, 1, session)
    assert seen[-1].text == "ord-77"


async def test_an_old_long_session_is_summarised_in_requests_that_fit():
    _, session = await chat(clerk(summarise=False), 60)
    agent = clerk(summarise=True)
    seen, _ = await chat(agent, 1, session)
    assert (seen[-1].text, agent.model.summaries) == ("ord-77", 8)
    assert max(agent.model.sizes) <= 600


async def test_an_edit_takes_back_what_the_summary_said():
    agent = clerk(summarise=True)
    _, session = await chat(agent, 15)
    seen, _ = await play(agent, "It is ORD-88.", session, replaces="first")
    assert seen[-1].text == "ord-88"
    seen, _ = await play(agent, "Which is it?", session, replaces="m14")
    assert seen[-1].text == "ord-77"


@pytest.mark.parametrize("summarise", [False, True])
async def test_a_limit_that_a_refusal_taught_is_remembered(summarise):
    agent = clerk(128_000, Clerk(window=900), summarise=summarise)
    seen, _ = await chat(agent, 40)
    assert (agent.model.refusals, seen[-1].text) == (1, "ord-77" if summarise else "None.")


async def test_another_model_does_not_inherit_the_limit():
    agent = clerk(128_000, Clerk(window=900))
    _, session = await chat(agent, 20)
    seen, _ = await chat(replace(agent, model=Clerk(name="large")), 1, session)
    assert seen[-1].text == "ord-77"


async def test_a_message_that_can_never_fit_teaches_no_limit():
    agent = clerk(128_000, Clerk(window=900))
    _, session = await chat(agent, 2)
    seen, session = await play(agent, FILLER * 100, session)
    assert (seen[-1].type, "memory" in session) == ("error", False)


def test_a_spoilt_memory_is_named():
    with pytest.raises(HarnessError, match=r"memory: .*summarised"):
        load_session('{"id": "s", "messages": [], "memory": {"summarised": "all"}}')
