import random

import pytest

from tests.rescue.recordings import Helpers, Recorded
from tests.rescue.rig import relay
from tests.support import shared
from tests.support.upstream import Upstream

CUTS = 20  # of each reply. `python -m tests.rescue FOLDER --every-byte` makes them all
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer")  # at content in a list


def is_promised(recording):
    is_chat_text = (recording.dialect, recording.outcome) == ("openai-chat", "completed")
    return recording.outcome == "tool_use" or is_chat_text


@pytest.fixture(scope="module")
def helpers():
    with Upstream() as provider:
        yield Helpers(provider)


@pytest.mark.parametrize(
    "recording", [each for each in shared.corpus() if each.marks or is_promised(each.values[0])]
)
async def test_a_call_or_repeatable_text_arrives_whole_wherever_it_is_cut(recording, helpers):
    recorded = Recorded(recording, is_repeatable=recording.outcome != "tool_use")
    cuts, bodies = recorded.cuts_around_events(), set()
    async with relay() as lastword:
        for cut in random.Random(recording.name).sample(cuts, min(CUTS, len(cuts))):
            got = await recorded.cut(lastword, cut)
            assert (got.is_whole, got.record.outcome) == (True, recording.outcome), cut
            bodies.add(got.body)
    uncut = helpers.read(recording.dialect, recording.body)
    for body in sorted(bodies - {recording.body})[:4]:
        assert helpers.read(recording.dialect, body) == uncut
