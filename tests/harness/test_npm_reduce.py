"""The npm package `@adia-ai/agent` and we fold each other's events into the same messages."""

import pytest

from lastword_harness import create_session, events, reduce_all
from lastword_harness.testing import Say
from tests.harness.turns import ADD, CUT, play, roles, scripted
from tests.support import node

pytestmark = pytest.mark.slow

CALL = Say("Let me add.", calls=[ADD])
# Each is the number of turns, the model's script, and what is asked for.
CONVERSATIONS = {
    "an answer": (1, ["Hello there, \u2028 \U0001f600"], None),
    "an empty answer": (1, [""] * 3, None),
    "thinking": (1, [Say("Yes.", thinking="Is it?")], None),
    "sources": (1, [Say("Yes.", sources=[{"url": "https://example.com"}])], None),
    "a call": (1, [CALL, "It is 3."], None),
    "a silent call, then silence": (1, [Say(calls=[ADD]), "", "", ""], None),
    "calls that fail": (1, [Say(calls=[ADD, ("add", {}), ("unknown", {})]), "Hm."], None),
    "several turns": (3, [CALL, CALL, "3", "Hi", CALL, "3"], None),
    "the round limit": (1, [CALL] * 8, None),
    "a token limit": (1, [Say("So far", calls=[ADD], outcome="incomplete")], None),
    "a refusal": (1, [Say("No.", outcome="refusal")], None),
    "a retried round": (1, [CUT, Say(calls=[ADD]), CUT, "3"], None),
    "an error, then another turn": (2, [CUT, CUT, CUT, Say(calls=[ADD]), "3"], None),
    "a typed result": (1, [CALL, Say(calls=[("final_result", {"value": 3})])], int),
}


def without_our_additions(session):
    def content(given):
        if isinstance(given, str):
            return given
        return [{k: v for k, v in p.items() if k not in ("status", "readOnly")} for p in given]

    messages = [{"role": m["role"], "content": content(m["content"])} for m in session["messages"]]
    return session | {"messages": messages}


async def test_their_reduce_gives_our_messages():
    streams, ours = [], {}
    for name, (turns, script, output) in CONVERSATIONS.items():
        agent, session, stream = scripted(*script), None, []
        for _ in range(turns):
            seen, session = await play(agent, session=session, output=output)
            stream += map(events.to_json, seen)
        assert len(agent.model.calls) == len(script)
        streams.append(stream)
        ours[name] = without_our_additions(session)
    theirs = node.run("agent-reduce.js", {"streams": streams})
    assert dict(zip(ours, (each["session"] for each in theirs), strict=True)) == ours


@pytest.mark.parametrize("said", ["Adding.", ""])
def test_our_reduce_gives_their_messages(said):
    def round_of(text, *calls):
        done = {"type": "done", "text": text, "usage": {"input": 1, "output": 1}}
        text = {"type": "text", "text": text, "snapshot": text}
        return [text, *calls, done | {"stopReason": "end"}]

    calls = [{"type": "tool_use", "id": f, "name": f, "input": ADD[1]} for f in ("add", "unknown")]
    [theirs] = node.run("agent-reduce.js", {"rounds": [round_of(said, *calls), round_of("3")]})
    assert roles(theirs["session"]["messages"]) == ["user", "assistant", "tool", "assistant"]
    ours = reduce_all(create_session("s"), theirs["events"])
    assert without_our_additions(ours) == theirs["session"]
