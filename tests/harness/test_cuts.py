"""A two-round tool conversation in each dialect, over real sockets, cut at every event."""

import httpx
import pytest

from lastword_harness import Agent, HttpModel, Limits, Tool, events
from tests.auditor.streams import ARGUMENTS, DIALECTS, MESSAGES, RESPONSES, frame
from tests.harness.turns import assert_settled, of, play, roles
from tests.support.upstream import Reply, Upstream

WHOLE = ["user", "assistant", "tool", "assistant"]


def cuts(frames):
    """Before each event and inside it, with a clean end and with a reset."""
    for at, cut in enumerate(frames):
        for rest in (b"", cut[: len(cut) // 2]):
            for ending in ("close", "reset"):
                yield Reply([*frames[:at], rest], ending=ending)


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("cut_round", [0, 1])
@pytest.mark.parametrize("dialect", DIALECTS, ids=repr)
async def test_a_cut_at_every_event(dialect, cut_round, retries):
    streams = [dialect.stream(arguments=ARGUMENTS, text="Looking."), dialect.stream(text="Rain.")]
    frames = [list(map(frame, stream)) for stream in streams]
    sound = [Reply(chunks) for chunks in frames]
    runs = []

    async def weather(given, context):
        runs.append(len(upstream.requests))
        return "It rains in Oslo."

    with Upstream() as upstream:
        async with httpx.AsyncClient() as client:
            agent = Agent(
                HttpModel("m", base_url=upstream.url, dialect=dialect.name, client=client),
                tools=[Tool("f", {"type": "object"}, weather)],
                limits=Limits(retries=retries, retry_backoff=0),
            )
            for cut in cuts(frames[cut_round]):
                runs.clear()
                upstream.requests.clear()
                upstream.script(*sound[:cut_round], cut, *sound[cut_round:])
                seen, session = await play(agent)
                assert_settled(session)
                if retries:
                    assert (seen[-1].type, seen[-1].text) == ("done", "Rain.")
                    assert roles(session["messages"]) == WHOLE
                    assert (
                        upstream.requests[cut_round].body == upstream.requests[cut_round + 1].body
                    )
                else:
                    assert seen[-1].type == "error"
                    assert seen[-1].outcome == (
                        "error" if cut.ending == "reset" else "transport_closed"
                    )
                    assert roles(session["messages"]) == WHOLE[: 1 + 2 * cut_round]
                    assert len(runs) == len(of(seen, events.ToolUse)) == cut_round
                    seen, session = await play(agent, "Go on", session)
                    assert (seen[-1].type, seen[-1].text) == ("done", "Rain.")
                # Once, and right after the request that got the sound first round.
                assert runs == [2 - cut_round]
                assert len(upstream.requests) == 3
                assert upstream.requests[-1].body.count(b"It rains in Oslo.") == 1


SIGNED = MESSAGES.block({"type": "redacted_thinking", "data": "x"})
REASONED = RESPONSES.item({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"})
CALLS = [
    *((dialect, dialect.stream(arguments=ARGUMENTS)) for dialect in DIALECTS),
    (MESSAGES, MESSAGES.around(*SIGNED, *MESSAGES.call(index=1), reason="tool_use")),
    (RESPONSES, RESPONSES.around(*REASONED, *RESPONSES.call(index=1))),
]


@pytest.mark.parametrize(("dialect", "stream"), CALLS, ids=range(len(CALLS)))
async def test_a_repeated_call_id_is_renamed_in_the_next_request_too(dialect, stream):
    call = Reply(list(map(frame, stream)))
    with Upstream() as upstream:
        upstream.script(call, call, Reply(list(map(frame, dialect.stream()))))
        model = HttpModel("m", base_url=upstream.url, dialect=dialect.name)
        async with Agent(model, tools=[Tool("f", {}, lambda *_: "Rain")]) as agent:
            seen, _ = await play(agent)
    first, second = (
        upstream.requests[-1].body.count(f'"{use.id}"'.encode()) for use in of(seen, events.ToolUse)
    )
    # Once in the call and once in its result. Gemini needs no id.
    assert first == second == (0 if dialect.name == "gemini" else 2)
