"""Counts that mean the same everywhere, and the estimate where a provider gave none."""

import json

import pytest

from lastword_auditor import StreamAuditor, Tokens
from lastword_auditor.wire import (
    DIALECTS,
    Audit,
    Ending,
    Options,
    billed_tokens,
    conclude,
    prompt_tokens,
)

REASONED = {"completion_tokens_details": {"reasoning_tokens": 30}}
CHAT = {"prompt_tokens": 100, "completion_tokens": 10}
COHERE = {"tokens": {"input_tokens": 500, "output_tokens": 12}, "cached_tokens": 448}


@pytest.mark.parametrize(
    ("dialect", "usage", "tokens"),
    [
        # xAI, Gemini's chat endpoint, Vercel's gateway, and a gateway to Anthropic.
        ("openai-chat", CHAT | REASONED | {"total_tokens": 140}, Tokens(100, 40, reasoning=30)),
        ("openai-chat", CHAT | {"total_tokens": 140}, Tokens(100, 40, reasoning=30)),
        ("openai-chat", CHAT | REASONED | {"total_tokens": 110}, Tokens(100, 40, reasoning=30)),
        (
            "openai-chat",
            CHAT | {"cache_read_input_tokens": 900, "total_tokens": 1010},
            Tokens(1000, 10, 900),
        ),
        (
            "openai-chat",
            CHAT | {"cache_read_input_tokens": 90, "total_tokens": 200},
            Tokens(190, 10, 90),
        ),
        (
            "openai-chat",
            CHAT | REASONED | {"prompt_cache_hit_tokens": 30, "total_tokens": 140},
            Tokens(100, 40, 30, reasoning=30),
        ),
        ("openai-chat", {"total_tokens": 5000}, Tokens(5000)),
        ("openai-chat", {"total_tokens": 5000, "completion_tokens": 10}, Tokens(4990, 10)),
        ("bedrock-converse", {"inputTokens": 9, "cacheReadInputTokens": 1}, Tokens(10, 0, 1)),
        ("gemini", {"promptTokenCount": 9, "toolUsePromptTokenCount": 1}, Tokens(10)),
        (
            "gemini-interactions",
            {"total_output_tokens": 9, "total_thought_tokens": 1},
            Tokens(0, 10, reasoning=1),
        ),
        ("cohere-chat", COHERE, Tokens(500, 12, 448)),
        (
            "cohere-chat",
            COHERE | {"billed_units": {"input_tokens": 11, "output_tokens": 3}},
            Tokens(11, 3),
        ),
    ],
)
def test_each_way_of_counting_comes_out_the_same(dialect, usage, tokens):
    tracker = Audit(DIALECTS[dialect], Options()).tracker
    tracker.note_usage(usage)
    assert tracker.tokens == tokens


def test_a_count_that_usage_has_no_field_for_makes_no_usage():
    auditor = StreamAuditor("openai-chat")
    auditor.push({"choices": [], "usage": {"total_tokens": 5}})
    assert auditor.finish().usage is None


def billed(dialect, events, status=200, ending=Ending.END_OF_BODY):
    audit = Audit(DIALECTS[dialect], Options())
    audit.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
    report = audit.finish(ending.cause, status)
    result = conclude(audit, report, ending, status, (), on_server_key=False, now=0)
    return billed_tokens(audit, result, prompt=7)


WORDS = "中文" * 20  # 120 bytes


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        ("openai-chat", {"choices": [{"delta": {"content": WORDS}}]}),
        ("openai-chat", {"choices": [{"delta": {"refusal": WORDS}}]}),
        ("openai-chat", {"choices": [{"delta": {"reasoning_content": WORDS}}]}),
        (
            "openai-chat",
            {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": WORDS}}]}}]},
        ),
        ("openai-chat", {"choices": [{"delta": {"tool_calls": [{"custom": {"input": WORDS}}]}}]}),
        ("openai-responses", {"type": "response.output_text.delta", "delta": WORDS}),
        ("openai-responses", {"type": "response.custom_tool_call_input.delta", "delta": WORDS}),
        ("openai-responses", {"type": "response.reasoning_text.delta", "delta": WORDS}),
        ("anthropic-messages", {"type": "content_block_delta", "delta": {"thinking": WORDS}}),
        ("gemini", {"candidates": [{"content": {"parts": [{"text": WORDS, "thought": True}]}}]}),
    ],
)
def test_all_that_the_model_wrote_before_a_cut_is_estimated(dialect, event):
    assert billed(dialect, [event]) == (Tokens(7, 30), True)


@pytest.mark.parametrize("output", [{}, {"completion_tokens": 0}])
def test_an_answer_whose_usage_lacks_the_output_is_not_free(output):
    choice = {"delta": {"content": WORDS}, "finish_reason": "stop"}
    event = {"choices": [choice], "usage": {"prompt_tokens": 100} | output}
    assert billed("openai-chat", [event]) == (Tokens(100, 30), True)


@pytest.mark.parametrize(
    ("ending", "is_billed"),
    [
        (Ending.CLIENT_LEFT, True),
        (Ending.FIRST_BYTE_TIMEOUT, True),
        (Ending.CONNECT_TIMEOUT, False),
        (Ending.CONNECTION_RESET, False),
    ],
)
def test_with_no_reply_the_prompt_is_billed_if_the_provider_was_at_work(ending, is_billed):
    assert billed("openai-chat", [], None, ending) == (Tokens(7) if is_billed else None, is_billed)


def test_escaped_text_is_not_taken_for_a_file():
    body = json.dumps(WORDS * 1000).encode()
    assert prompt_tokens(body) == len(body) // 4
