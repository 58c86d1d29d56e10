"""A finish reason that more may follow stands only if the stream then ends properly."""

import pytest

from tests.auditor.streams import CHAT, DONE, GEMINI, judge, verdict

BREAKS = {"transport_error": "error", "timeout": "timeout"}
CODE = {"executableCode": {"language": "PYTHON", "code": "print(7)"}}
WORK = [CODE, {"codeExecutionResult": {"output": "7"}}, {"toolCall": {"toolType": "SEARCH"}}]
USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}


def bare(*parts, finish=None):
    return {"candidates": GEMINI.chunk(*parts, finish=finish)["candidates"]}


AT_ONCE = {
    "chat": (CHAT, [CHAT.chunk("stop", content="Do")]),
    "chat, after its role": (CHAT, [CHAT.chunk(role="assistant"), CHAT.chunk("stop", content="D")]),
    "chat, on its role": (CHAT, [CHAT.chunk("stop", role="assistant", content="")]),
    "gemini": (GEMINI, [bare({"text": "Do"}, finish="STOP")]),
}


def outcomes(speaker, events):
    return {cause: judge(speaker, events, cause=cause).outcome for cause in BREAKS}


@pytest.mark.parametrize("case", AT_ONCE)
def test_a_reason_on_the_first_content_needs_a_proper_end(case):
    speaker, events = AT_ONCE[case]
    assert judge(speaker, events).outcome == "completed"
    assert outcomes(speaker, events) == BREAKS
    assert judge(speaker, events, cause="cancelled").outcome == "completed"
    assert judge(speaker, [*events, b'data: {"c']).outcome == "transport_closed"
    assert set(outcomes(speaker, [*events, DONE]).values()) == {"completed"}


@pytest.mark.parametrize(
    ("speaker", "reply"),
    [
        (CHAT, [CHAT.chunk("stop", content="Yes"), USAGE]),
        (CHAT, [CHAT.chunk(content="Yes"), CHAT.chunk("stop")]),
        (CHAT, [CHAT.chunk(content="Y"), CHAT.chunk("stop", content="es")]),
        (CHAT, CHAT.whole() | {"usage": None}),
        (GEMINI, [GEMINI.chunk({"text": "Yes"}, finish="STOP")]),
        (GEMINI, [GEMINI.chunk(CODE), GEMINI.chunk({"text": "7"}, finish="STOP")]),
    ],
)
def test_any_other_reason_stands_whatever_the_connection_does(speaker, reply):
    assert set(outcomes(speaker, reply).values()) == {"completed"}


@pytest.mark.parametrize("part", WORK, ids=lambda part: next(iter(part)))
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_stop_while_geminis_own_tool_is_at_work_needs_a_proper_end(part, is_apart):
    stop = [GEMINI.chunk(part), GEMINI.chunk({"text": ""}, finish="STOP")]
    events = [GEMINI.chunk({"text": "Let me see."})]
    events += stop if is_apart else [GEMINI.chunk(part, finish="STOP")]
    assert verdict(GEMINI, events) == "completed"
    assert outcomes(GEMINI, events) == BREAKS


def test_usage_and_done_are_a_last_word_only_from_a_model_that_was_asked_for_audio():
    said = CHAT.chunk(content="Yes")
    assert verdict(CHAT, [said, USAGE, DONE], asks_for_audio=True) == "completed"
    assert not judge(CHAT, [said, DONE], asks_for_audio=True).successful
    assert not judge(CHAT, [said, USAGE, DONE]).successful


def test_a_token_limit_there_is_final():
    events = [GEMINI.chunk(CODE, finish="MAX_TOKENS")]
    assert set(outcomes(GEMINI, events).values()) == {"incomplete"}
