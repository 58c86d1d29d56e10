"""The library's session of the first release. Never edit its file: every release must open it."""

import json
from pathlib import Path

from lastword_harness import Agent, load_session, tool
from lastword_harness.content.messages import parts_of, results_of
from lastword_harness.content.statuses import status_of
from lastword_harness.testing import ScriptedModel

STORED = Path(__file__).with_name("session_format_0001.json").read_text()


async def test_it_opens_whole_and_its_waiting_call_runs_once():
    refunded = []

    @tool(needs_approval=True)
    def refund(order: int):
        refunded.append(order)

    session, before = load_session(STORED), json.loads(STORED)
    assert session == before
    agent = Agent(ScriptedModel("Done."), tools=[refund])
    result = await agent.resume(session, {"call_4_2": True}).result()

    messages = result.session["messages"]
    assert (result.text, refunded) == ("Done.", [1])
    assert messages[: len(before["messages"])] == before["messages"]
    statuses = [status_of(each) for message in messages for each in results_of(parts_of(message))]
    assert statuses == ["done", "failed", "denied", "not_run", "done", "done"]
    assert "receipt.png" in str(agent.model.calls[0].messages)
