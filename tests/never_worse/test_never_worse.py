"""Each mutated stream is read twice with an official SDK: directly, and through `guard`.

1. Where the direct read raised, the guarded one raises too, unless it has the whole answer.
2. Where the direct read had the whole answer, so has the guarded one, unless it raises on a kind
   that is listed in refused.py.
3. A stream that is cut before its last word always raises through `guard`.
"""

from random import Random

import pytest

from tests.never_worse.healthy import ANSWERS, STREAMS
from tests.never_worse.mutations import Stream, at_random, cut, every_single, reset
from tests.never_worse.readers import READERS, chat_loop, clients, gemini_loop
from tests.never_worse.refused import is_listed
from tests.support.service import Service
from tests.support.upstream import Reply, Upstream

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the SDKs', about odd values
each_reader = pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.__name__)


def violation(dialect, stream, whole, direct, guarded):
    """`direct` and `guarded` are each an answer, or the exception that was raised."""
    raised = isinstance(guarded, Exception)
    if stream.is_cut_before_last_word and not raised:
        return "a cut passed for a success"
    if isinstance(direct, Exception) and not raised and guarded != whole:
        return "guard hid an error"
    if direct == whole and not raised and guarded != whole:
        return "guard changed a whole answer"
    if direct == whole and raised and not is_listed(dialect, stream.kinds):
        return "guard refused a whole answer"
    return None


@pytest.fixture(scope="module")
def read_twice():
    config = 'mode = "guard"\nretries = 0\n'
    with (
        Upstream() as up,
        Service(upstream=up.url, config=config) as service,
        clients(up.url, up.url, up.url) as direct,
        clients(
            *(f"{service.url}/{name}" for name in ("openai", "anthropic", "gemini"))
        ) as guarded,
    ):

        def read(reader, sdk):
            try:
                return reader(sdk)
            except Exception as error:
                return error

        def read_twice(reader, stream):
            up.requests.clear()
            up.script(Reply([stream.body], ending=stream.ending or "close"))
            both = read(reader, direct), read(reader, guarded)
            assert len(up.requests) == 2, both
            return both

        yield read_twice


def healthy(reader):
    return [(whole, Stream(tuple(STREAMS[READERS[reader]](whole)))) for whole in ANSWERS.values()]


def check(read_twice, reader, mutants):
    """Of each kind that breaks a rule, the shortest stream is shown."""
    found = {}
    for whole, stream in sorted(mutants, key=lambda mutant: len(mutant[1].body)):
        direct, guarded = read_twice(reader, stream)
        if stream.ending and not isinstance(guarded, Exception) and guarded != whole:
            # Other mutations may have changed the answer: all that the provider had is whole.
            whole, _ = read_twice(reader, stream.unbroken())
        if broken := violation(READERS[reader], stream, whole, direct, guarded):
            details = f"direct: {direct!r}\nguarded: {guarded!r}\n{stream.body.decode()}"
            found.setdefault(f"{broken}: {'; '.join(stream.kinds)}", details)
    if found:
        pytest.fail("\n".join([*found, *map("\n{}\n{}".format, found, found.values())]), False)


def sample(reader, seed, size, times):
    random = Random(f"{reader.__name__} {seed}")
    drawn = random.choices(healthy(reader), k=size)
    mutants = [(whole, at_random(stream, random, times)) for whole, stream in drawn]
    return [mutant for mutant in mutants if not mutant[1].breaks_at_an_early_finish]


def test_the_rule_tells_each_kind_of_harm():
    whole, part, error = ANSWERS["text"], ANSWERS["a call"], ValueError()
    events = tuple(STREAMS["gemini"](whole))
    odd, listed = Stream(events, ("novel",)), Stream(events, ("drop finish",))
    for stream, direct, guarded, expected in [
        (Stream(events[:-1], ending="close"), whole, whole, "a cut passed for a success"),
        (odd, error, part, "guard hid an error"),
        (listed, whole, part, "guard changed a whole answer"),
        (odd, whole, error, "guard refused a whole answer"),
        (listed, whole, error, None),
        (odd, error, whole, None),
    ]:
        assert violation("gemini", stream, whole, direct, guarded) == expected


@each_reader
def test_a_healthy_stream_is_read_whole_both_ways(read_twice, reader):
    for whole, stream in healthy(reader):
        assert read_twice(reader, stream) == (whole, whole)


@each_reader
def test_a_sample_of_mutations(read_twice, reader):
    check(read_twice, reader, sample(reader, seed=1, size=20, times=1))


def always_finishing(reader):
    """Text from a server that gives a finish reason with every chunk."""
    _, stream = healthy(reader)[0]
    events = [event for event in stream.events if event.label == "text"]
    for event in events:
        for choice in event.data.get("choices", ()):
            choice["finish_reason"] = "stop"
        for candidate in event.data.get("candidates", ()):
            candidate["finishReason"] = "STOP"
    return Stream(tuple(events))


@pytest.mark.parametrize("reader", [chat_loop, gemini_loop], ids=["chat", "gemini"])
@pytest.mark.parametrize("sent", [1, 2, 3])
def test_a_break_among_finish_reasons_is_not_hidden(read_twice, reader, sent):
    stream = always_finishing(reader)
    halves = (mutant for mutant in cut(stream) if mutant.scrap)
    for mutant in (*reset(stream), *halves):
        if len(mutant.events) == sent:
            _, guarded = read_twice(reader, mutant)
            assert isinstance(guarded, Exception), mutant.kinds


@pytest.mark.slow
@each_reader
def test_every_single_mutation(read_twice, reader):
    mutants = [(whole, m) for whole, stream in healthy(reader) for m in every_single(stream)]
    check(read_twice, reader, mutants)


@pytest.mark.slow
@each_reader
def test_mutations_on_top_of_each_other(read_twice, reader):
    check(read_twice, reader, sample(reader, seed=2, size=200, times=3))
