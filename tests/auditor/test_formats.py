"""The outcome rules in the further formats: first what holds in all, then what is their own."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword_auditor import StreamAuditor, Usage
from lastword_auditor.wire import find_endpoint
from tests.auditor.formats import (
    ARN,
    BEDROCK_CLAUDE,
    COHERE,
    COMPLETIONS,
    CONVERSE,
    FORMATS,
    INTERACTIONS,
    OLLAMA,
    aws_event,
    aws_exception,
    aws_message,
    line,
)
from tests.auditor.streams import ARGUMENTS, CHAT, CUT_ARGUMENTS
from tests.auditor.test_properties import ODD_BYTES, mutations


def each(formats=FORMATS):
    return pytest.mark.parametrize("form", formats, ids=repr)


with_tools = each([form for form in FORMATS if form.words.tool])
with_blocks = each([form for form in FORMATS if form.has_arguments])


def verdict(report):
    return report.outcome, [found.code for found in report.diagnostics]


@each()
def test_a_whole_answer_is_completed_and_a_token_limit_is_not(form):
    for reason, outcome in ((form.words.done, "completed"), (form.words.limit, "incomplete")):
        for reply in ([*form.stream(reason), *form.trailer], form.whole(reason)):
            report = form.judge(reply, strict=True, streamed=isinstance(reply, list))
            assert (*verdict(report), report.stop_reason) == (outcome, [], reason)
            assert report.usage == Usage(7, 3) or form is BEDROCK_CLAUDE


@with_tools
def test_a_call_is_tool_use_however_the_stop_is_spelt(form):
    for reason in (form.words.tool, form.words.done):
        for reply in (
            form.stream(reason, ARGUMENTS),
            form.stream(reason, ""),
            form.whole(reason, 1),
        ):
            assert verdict(form.judge(reply)) == ("tool_use", [])


@with_blocks
def test_what_is_lost_spoils_a_success_and_hides_no_failure(form):
    tool, sound = form.words.tool, form.stream(form.words.tool, ARGUMENTS)
    block_end = -3 if form is BEDROCK_CLAUDE else -2
    for reply, code in (
        (form.stream(tool, CUT_ARGUMENTS), "invalid_tool_arguments"),
        (form.stream(tool), "missing_tool_call"),
        (sound[:block_end] + sound[block_end + 1 :], "open_unit_at_terminal"),
        (sound[1:], "event_before_start"),
        (sound[: block_end - 2] + sound[block_end - 1 :], "delta_without_start"),
    ):
        outcome, codes = verdict(form.judge(reply))
        assert (outcome, codes[0]) == ("invalid", code)
    assert form.judge(form.stream(form.words.limit, CUT_ARGUMENTS)).outcome == "incomplete"


@with_tools
def test_a_second_last_word_is_invalid(form):
    events = form.stream()
    assert verdict(form.judge([*events, events[-1]])) == ("invalid", ["duplicate_terminal"])


@each()
def test_an_error_is_an_error_before_and_after_the_last_word(form):
    events = form.stream()
    for reply in ([form.error], [*events[:-1], form.error], [*events, form.error]):
        assert form.judge(reply).outcome == "error"


@each()
def test_a_last_word_stands_whatever_the_connection_does(form):
    assert form.judge(form.stream(), "transport_error").outcome == "completed"
    assert form.judge(form.stream()[:-1], "transport_error").outcome == "error"


@each()
def test_unknown_reasons_and_guesses(form):
    assert verdict(form.judge(form.stream("odd"))) == ("incomplete", ["unknown_stop_reason"])
    assert form.judge(form.stream("odd"), stop_reasons={"odd": "completed"}).successful
    assert verdict(form.judge(form.stream(text=" "))) == ("completed", ["empty_answer"])
    looping = form.body(text="Again and again. " * 200)
    assert verdict(form.fed([looping])) == ("completed", ["repetition"])
    leaked = form.judge(form.stream(text="<tool_call>"), offers_tools=True)
    assert verdict(leaked) == ("completed", ["leaked_tool_call"])


@each()
def test_a_form_that_was_not_asked_for_is_invalid(form):
    assert verdict(form.fed([form.body()], streamed=False)) == ("invalid", ["unexpected_form"])
    whole = form.fed([line(form.whole())], streamed=True)
    assert whole.outcome == ("completed" if form is OLLAMA else "invalid")  # one line is a stream


@each()
@pytest.mark.parametrize("streamed", [True, None])
def test_no_cut_before_the_last_word_is_successful(form, streamed):
    body = b"".join(form.frames(form.stream(None, ARGUMENTS)))
    end = len(body) - 1 if form.media_type == CONVERSE.media_type else body.rindex(b"}")
    assert form.fed([body[: end + 1]], streamed=streamed).successful
    for at in range(end + 1):
        assert form.fed([body[:at]], streamed=streamed).outcome == "transport_closed", at


@each()
@settings(max_examples=60)
@given(data=st.data(), limit=st.sampled_from([120, 10_000]), streamed=st.sampled_from([True, None]))
def test_chunking_never_changes_the_report(form, data, limit, streamed):
    frames = form.frames([*form.stream(None, ARGUMENTS), *form.trailer])
    shuffled = st.lists(st.sampled_from([*frames, *form.frames([form.error]), b" ", b"\n"]))
    body = b"".join(data.draw(st.just(frames) | shuffled))
    for _ in range(data.draw(st.integers(0, 2))):
        at = data.draw(st.integers(0, len(body)))
        patch = data.draw(st.sampled_from(ODD_BYTES) | st.binary(max_size=4))
        body = body[:at] + patch + body[at + data.draw(st.integers(0, 30)) :]
    size = data.draw(st.integers(1, 40))
    cuts = data.draw(st.lists(st.integers(0, len(body))) | st.just(range(0, len(body), size)))
    chunks = [body[start:end] for start, end in pairwise([0, *sorted(cuts), len(body)])]
    options = {"max_event_bytes": limit, "streamed": streamed}
    assert form.fed(chunks, **options) == form.fed([body], **options)


@each()
def test_any_field_may_have_any_type(form):
    for reply in (form.stream(form.words.limit, ARGUMENTS), [form.whole(form.words.limit, 1)]):
        for changed in mutations(reply):
            body = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in changed)
            assert json.dumps(form.fed([body]).to_dict(), ensure_ascii=False).encode()


@each([CONVERSE, BEDROCK_CLAUDE])
def test_no_changed_byte_passes_the_checksums(form):
    body = form.body()
    for at in range(len(body)):
        changed = body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]
        assert not form.fed([changed]).successful, at


def test_headers_of_every_type_are_skipped_and_malformed_ones_are_not():
    values = [b"\0", b"\1", b"\2x", b"\3xx", b"\4xxxx", b"\5" + b"x" * 8, b"\6\0\1x"]
    others = b"".join(b"\1h" + value for value in [*values, b"\10" + b"x" * 8, b"\11" + b"x" * 16])
    *events, last = CONVERSE.stream()
    stop = ("messageStop", last["messageStop"])
    assert verdict(CONVERSE.judge([*events, aws_event(*stop, others)])) == ("completed", [])
    for malformed in (b"\1h\12", b"\1h\6\377\377", b"\377h"):
        assert not CONVERSE.judge([*events, aws_event(*stop, malformed)]).successful


def test_bedrocks_errors_keep_their_names():
    error = aws_message({":message-type": "error", ":error-code": "InternalFailure"}, b"")
    assert CONVERSE.judge([error]).error_type == "InternalFailure"
    assert (
        CONVERSE.judge([aws_exception("throttlingException")]).error_type == "throttlingException"
    )


def test_a_chunk_that_is_not_base64_is_invalid():
    first, *rest = BEDROCK_CLAUDE.stream()
    reply = [first, aws_event("chunk", {"bytes": "*"}), *rest]
    assert verdict(BEDROCK_CLAUDE.judge(reply)) == ("invalid", ["invalid_event"])


def test_the_library_takes_claudes_events_as_boto3_yields_them():
    auditor = StreamAuditor("anthropic-messages")
    for event in BEDROCK_CLAUDE.stream():
        auditor.push({"chunk": {"bytes": json.dumps(event).encode()}})
    assert auditor.finish().outcome == "completed"


def test_a_tool_that_the_provider_ran_is_no_tool_use():
    events = CONVERSE.stream(None, ARGUMENTS)
    events[3]["contentBlockStart"]["start"]["toolUse"]["type"] = "server_tool_use"
    assert CONVERSE.judge(events).outcome == "completed"
    events = INTERACTIONS.stream(None, ARGUMENTS)
    events[4]["step"]["type"] = "google_search_call"
    assert INTERACTIONS.judge(events).outcome == "completed"


def test_a_function_that_an_agent_ran_itself_is_no_tool_use():
    result = [
        {"event_type": "step.start", "index": 9, "step": {"type": "function_result"}},
        {"event_type": "step.stop", "index": 9},
    ]
    for status, outcome in (("completed", "completed"), ("requires_action", "tool_use")):
        *steps, last = INTERACTIONS.stream(status, ARGUMENTS)
        assert verdict(INTERACTIONS.judge([*steps, *result, last])) == (outcome, [])


def test_coheres_answer_may_have_the_index_of_its_reasoning():
    start, *text, end = COHERE.stream()
    thinking = COHERE.block("content", "content", {"type": "thinking"}, {"thinking": "Hm"})
    assert verdict(COHERE.judge([start, *thinking, *text, end], strict=True)) == ("completed", [])
    for blocks in ([*thinking, *text, *text], [*thinking, *thinking], [*thinking[:-1], *text]):
        outcome, codes = verdict(COHERE.judge([start, *blocks, end]))
        assert (outcome, codes[0]) == ("invalid", "duplicate_start")


@pytest.mark.parametrize(
    ("form", "reason", "outcome"),
    [
        (CONVERSE, "guardrail_intervened", "refusal"),
        (CONVERSE, "model_context_window_exceeded", "incomplete"),
        (CONVERSE, "malformed_tool_use", "error"),
        (INTERACTIONS, "requires_continuation", "paused"),
        (INTERACTIONS, "budget_exceeded", "incomplete"),
        (INTERACTIONS, "failed", "error"),
        (INTERACTIONS, "cancelled", "cancelled"),
        (INTERACTIONS, "idle", "incomplete"),
        (COHERE, "STOP_SEQUENCE", "completed"),
        (COHERE, "ERROR", "error"),
        (COHERE, "TIMEOUT", "timeout"),
        (COMPLETIONS, "eos", "completed"),
        (COMPLETIONS, "content_filter", "refusal"),
    ],
    ids=repr,
)
def test_stop_reasons(form, reason, outcome):
    assert form.judge(form.stream(reason)).outcome == outcome
    assert form.judge(form.whole(reason)).outcome == outcome


def test_ollama_with_no_prompt_with_no_reason_and_not_done():
    loaded = {"model": "m", "response": "", "done": True, "done_reason": "load"}
    assert verdict(OLLAMA.judge(loaded)) == ("completed", ["empty_answer"])
    old = {"response": "Hi", "done": True, "eval_count": 3}
    assert OLLAMA.judge(old).outcome == "completed"
    assert OLLAMA.judge(old, token_limit=3).outcome == "incomplete"
    assert OLLAMA.judge(old | {"done": False}, trust_done=True).outcome == "transport_closed"


def test_every_choice_of_a_completion_needs_its_last_word():
    chunk = COMPLETIONS.chunk
    events = [chunk("a"), chunk("b", index=1), chunk("", "stop")]
    assert COMPLETIONS.judge(events, choices=2).outcome == "transport_closed"
    assert COMPLETIONS.judge([*events, chunk("", "length", 1)], choices=2).outcome == "incomplete"


def test_fill_in_the_middle_may_be_answered_in_chats_shape():
    for reply in (CHAT.stream(), CHAT.whole()):
        assert verdict(COMPLETIONS.judge(reply)) == ("completed", [])


def asked(path, **body):
    endpoint = find_endpoint("POST", path, "")
    return endpoint and endpoint.read_request(path, json.dumps(body).encode())


VERTEX = "/v1/projects/p/locations/l/publishers/anthropic/models"


@pytest.mark.parametrize(
    ("path", "body", "model", "streamed"),
    [
        (f"/model/{ARN}/converse", {}, ARN, False),
        ("/model/m/converse-stream", {}, "m", True),
        ("/model/us.anthropic.claude-x/invoke", {}, "us.anthropic.claude-x", False),
        ("/model/id/invoke-with-response-stream", {"anthropic_version": "v"}, "id", True),
        (f"{VERTEX}/claude@1:streamRawPredict", {"stream": True}, "claude@1", True),
        (f"{VERTEX}/claude@1:rawPredict", {}, "claude@1", False),
        ("/api/chat", {"model": "m"}, "m", True),
        ("/api/generate", {"model": "m", "stream": False}, "m", False),
        ("/v1/fim/completions", {"model": "m", "stream": True}, "m", True),
        ("/openai/deployments/d/completions", {"prompt": "Hi"}, None, False),
        ("/v1beta/interactions", {"agent": "a", "stream": True}, "a", True),
        ("/v2/chat", {"model": "m"}, "m", False),
    ],
)
def test_what_a_request_asks_for(path, body, model, streamed):
    info = asked(path, **body)
    assert (info.model, info.streamed, info.is_foreign) == (model, streamed, False)


@pytest.mark.parametrize(
    ("prompt", "choices"),
    [("a", 2), ([1, 2], 2), (["a", "b"], 4), ([[1], [2]], None), (None, None)],
)
def test_each_prompt_of_a_batch_has_its_choices(prompt, choices):
    assert asked("/v1/completions", model="m", n=2, prompt=prompt).choices == choices


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/model/meta.llama3/invoke", {"prompt": "Hi"}),
        ("/model/amazon.nova/invoke", {"messages": []}),
        ("/model/anthropic.claude-v2/invoke", {"prompt": "Hi", "anthropic_version": "v"}),
        ("/api/chat", {"message": "Hi"}),
        ("/api/chat", {"model": "m", "provider": "openai", "messages": []}),
        ("/api/chat", {"model": "m", "trigger": "submit-message", "messages": []}),
        ("/api/v10/interactions", {"type": 2}),
        ("/tasks/1/completions", {"done": True}),
        (f"{VERTEX}/count-tokens:rawPredict", {"model": "claude"}),
        ("/v1/projects/p/locations/l/publishers/mistralai/models/m:rawPredict", {}),
        ("/model/m/count-tokens", {}),
        ("/v1beta/interactions/i/cancel", {}),
    ],
)
def test_a_request_that_only_looks_like_one_of_these(path, body):
    info = asked(path, **body)
    assert info is None or info.is_foreign


@pytest.mark.parametrize(
    ("path", "moved"),
    [
        ("/model/arn%3Aaws%2Fold/converse", "/model/new%3A0%2Fx/converse"),
        ("/model/anthropic.claude/invoke", "/model/new%3A0%2Fx/invoke"),
        (f"{VERTEX}/claude@1:rawPredict", f"{VERTEX}/new%3A0%2Fx:rawPredict"),
    ],
)
def test_a_model_in_the_path_is_changed_there_and_not_in_the_body(path, moved):
    dialect = find_endpoint("POST", path, "").dialect
    assert dialect.with_model(path.encode(), {"a": 1}, "new:0/x") == (moved.encode(), {"a": 1})
    assert dialect.credential("k") == (b"authorization", b"Bearer k")
