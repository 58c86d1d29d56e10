"""An attempt's result: its kind, whose fault it is, and whether another attempt can help."""

import json

import pytest

from lastword_auditor.wire import (
    DEFAULT_DIALECT,
    DIALECTS,
    Audit,
    Ending,
    Options,
    ResultKind,
    assumed_dialect,
    conclude,
)

WORD = b'data: {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}\n\n'
STOP = b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}\n\n'


def result_of(status, body=b"", ending=Ending.END_OF_BODY, headers=(), on_server_key=True):
    audit = Audit(DEFAULT_DIALECT, Options())
    audit.feed(body)
    report = audit.finish(ending.cause, status)
    return conclude(audit, report, ending, status, headers, on_server_key=on_server_key, now=0)


def error(**fields):
    return json.dumps({"error": fields}).encode()


def in_stream(**fields):
    return b"data: %b\n\n" % error(**fields)


@pytest.mark.parametrize(
    ("status", "body", "ending", "kind", "fault", "retryable"),
    [
        (200, WORD + STOP, Ending.END_OF_BODY, "answer", "none", False),
        (200, WORD + STOP, Ending.CONNECTION_RESET, "answer", "none", False),
        (200, WORD + STOP, Ending.SHUTDOWN, "answer", "none", False),
        (200, WORD, Ending.END_OF_BODY, "broken", "upstream", True),
        (200, WORD, Ending.CONNECTION_RESET, "broken", "upstream", True),
        (200, WORD, Ending.IDLE_TIMEOUT, "broken", "upstream", True),
        (200, WORD, Ending.CLIENT_LEFT, "client_left", "client", False),
        (200, WORD, Ending.SHUTDOWN, "stopped", "lastword", False),
        (200, WORD, Ending.MAX_HOLD_BYTES, "stopped", "lastword", False),
        (None, b"", Ending.CONNECT_ERROR, "no_reply", "upstream", True),
        (503, b"", Ending.END_OF_BODY, "provider_error", "upstream", True),
        (501, b"", Ending.END_OF_BODY, "provider_error", "upstream", False),
        (407, b"", Ending.END_OF_BODY, "provider_error", "upstream", False),
        (408, b"", Ending.END_OF_BODY, "provider_error", "upstream", True),
        (429, b"", Ending.END_OF_BODY, "rate_limited", "upstream", True),
        (429, b"", Ending.MAX_HOLD_BYTES, "rate_limited", "upstream", True),
        (422, b"", Ending.END_OF_BODY, "bad_request", "client", False),
    ],
)
def test_each_way_that_an_attempt_ends(status, body, ending, kind, fault, retryable):
    result = result_of(status, body, ending)
    assert (result.kind, result.blame.fault, result.retryable) == (kind, fault, retryable)
    assert result.fails_over == (fault == "upstream")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error(type="invalid_request_error", message="Your credit balance is too low.")),
        (400, error(status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}])),
        (400, error(status="INVALID_ARGUMENT", message="API key expired. Please renew it.")),
        (401, b""),
        (402, b""),
        (403, b"<html>Forbidden</html>"),
        (404, error(code="model_not_found")),
        (429, error(code="insufficient_quota")),
        (200, in_stream(code="insufficient_quota")),
        (200, in_stream(type="authentication_error")),
    ],
)
def test_a_refused_key_is_the_fault_of_whoever_holds_it(status, body):
    ours, theirs = result_of(status, body), result_of(status, body, on_server_key=False)
    assert (ours.kind, ours.retryable) == (theirs.kind, theirs.retryable) == ("key_refused", False)
    assert (ours.blame.fault, ours.fails_over, ours.loses_answer) == ("upstream", True, True)
    assert (theirs.blame.fault, theirs.fails_over, theirs.loses_answer) == ("client", False, False)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error(type="invalid_request_error", message="messages: field required")),
        (400, error(message="Unknown role 'your credit balance is too low'")),
        (400, error(message="Unrecognized request argument supplied: invalid API key")),
        (400, error(message="Your credit balance is too low: Extra inputs are not permitted")),
        (404, error(message="Files [file-1] were not found")),
        (404, error(message="This is not a chat model and thus not supported here.")),
        (403, error(message="The input was flagged by moderation.")),
        (404, error(message="No such file: file-1")),
        (404, error(message="Invalid URL (POST /v2/chat/completions)")),
        (200, in_stream(code="context_length_exceeded")),
    ],
)
def test_a_bad_request_is_the_clients_fault_on_any_key(status, body):
    result = result_of(status, body)
    assert (result.kind, result.blame.fault) == ("bad_request", "client")
    assert not (result.retryable or result.fails_over or result.loses_answer)


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 503])
def test_a_refusal_that_may_be_about_one_model_is_no_outage(status):
    result = result_of(status, error(code="model_not_found"))
    assert (result.fails_over, result.is_outage) == (True, status in (401, 402, 503))


def test_a_client_that_leaves_an_unjudged_reply_loses_no_answer():
    audit = Audit(DEFAULT_DIALECT, Options())
    audit.give_up("unknown_encoding", "it can't be inflated")
    report = audit.finish(Ending.CLIENT_LEFT.cause, 200)
    result = conclude(audit, report, Ending.CLIENT_LEFT, 200, [], on_server_key=False, now=0)
    assert (result.kind, result.blame.fault, result.loses_answer) == (
        "client_left",
        "client",
        False,
    )


@pytest.mark.parametrize(
    ("first", "model", "assumed"),
    [
        ("anthropic-messages", None, "anthropic-messages"),
        ("anthropic-messages", "us.Claude-x", "anthropic-messages"),
        ("anthropic-messages", "llama", "openai-chat"),
        ("gemini", "gemini-x", "gemini"),
        ("openai-responses", None, "openai-chat"),
    ],
)
def test_the_dialect_of_a_fallback_that_names_none(first, model, assumed):
    assert assumed_dialect(DIALECTS[first], model).name == assumed


def test_a_provider_can_forbid_a_retry_or_ask_for_a_wait():
    assert not result_of(503, headers=[(b"x-should-retry", b"false")]).retryable
    assert result_of(503, headers=[(b"retry-after", b"7")]).wait == 7


def test_a_cap_loses_an_answer_and_a_shutdown_does_not():
    assert result_of(200, WORD, Ending.MAX_HOLD_BYTES).loses_answer
    assert not result_of(200, WORD, Ending.SHUTDOWN).loses_answer


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
@pytest.mark.parametrize("step", [1, 999])
def test_a_flat_error_is_read_like_a_nested_one(dialect, step):
    flat = {"message": "No", "type": "invalid_request_error", "code": "wrong_api_key"}
    body, types = json.dumps(flat).encode(), []
    for status in (200, 400):
        audit = Audit(dialect, Options())
        for start in range(0, len(body), step):
            audit.feed(body[start : start + step])
        types.append(audit.finish(Ending.END_OF_BODY.cause, status).error_type)
    assert types == [None, "wrong_api_key"]
    assert audit.error.key_refused


def test_a_request_over_a_whole_minutes_allowance_is_neither_retried_nor_an_outage():
    words = "Request too large for m in organization o on tokens per min (TPM): Limit 30000"
    result = result_of(429, error(code="rate_limit_exceeded", message=words))
    assert (result.retryable, result.is_outage, result.fails_over) == (False, False, True)


def test_who_must_act_for_every_kind_of_result():
    cancelled = b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "abort"}]}\n\n'
    too_long, spent = (
        in_stream(code="context_length_exceeded"),
        in_stream(code="insufficient_quota"),
    )
    blind = Audit(DEFAULT_DIALECT, Options(max_event_bytes=10))
    blind.feed(WORD + STOP)
    ended = Ending.END_OF_BODY
    report = blind.finish(ended.cause, 200)
    results = {
        "nobody": [result_of(200, WORD + STOP), result_of(200, WORD, Ending.NOT_JOINED)],
        "caller": [
            result_of(200, WORD, Ending.CLIENT_LEFT),
            result_of(400),
            result_of(200, too_long),
            result_of(200, spent, on_server_key=False),
            result_of(429, on_server_key=False),
        ],
        "provider": [
            result_of(200, WORD),
            result_of(200, cancelled),
            result_of(503),
            result_of(None, ending=Ending.CONNECT_ERROR),
        ],
        "operator": [
            result_of(200, WORD, Ending.MAX_HOLD_BYTES),
            result_of(401),
            result_of(429),
            conclude(blind, report, ended, 200, (), on_server_key=False, now=0),
        ],
    }
    assert {party: {r.blame.must_act for r in each} for party, each in results.items()} == {
        party: {party} for party in results
    }
    assert {result.kind for each in results.values() for result in each} == set(ResultKind)


@pytest.mark.parametrize(
    ("status", "ending", "party"),
    [
        (200, Ending.END_OF_BODY, "nobody"),
        (404, Ending.END_OF_BODY, "caller"),
        (200, Ending.CLIENT_LEFT, "caller"),
        (407, Ending.END_OF_BODY, "provider"),
        (502, Ending.END_OF_BODY, "provider"),
        (200, Ending.CONNECTION_RESET, "provider"),
        (None, Ending.CONNECT_ERROR, "provider"),
        (200, Ending.SHUTDOWN, "operator"),
    ],
)
def test_who_must_act_where_nothing_is_judged(status, ending, party):
    result = conclude(None, None, ending, status, (), on_server_key=False, now=0)
    assert result.blame.must_act == party


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (424, b'{"message": "The model failed."}'),
        (498, error(code="capacity_exceeded", type="invalid_request_error")),
        (499, error(code=499, status="CANCELLED")),
        (200, in_stream(code=498)),
    ],
)
def test_a_4xx_that_is_the_providers_passing_failure(status, body):
    result = result_of(status, body)
    assert (result.kind, result.blame.fault) == ("provider_error", "upstream")
    assert (result.retryable, result.fails_over, result.loses_answer) == (True, True, True)


def test_a_424_about_the_callers_own_mcp_server_is_the_callers():
    result = result_of(424, error(type="external_connector_error", code="http_error"))
    assert (result.kind, result.retryable) == ("bad_request", False)


@pytest.mark.parametrize(
    ("status", "named", "error_type", "kind"),
    [
        (429, b"ThrottlingException:http://aws.example/a/", "ThrottlingException", "rate_limited"),
        (429, b"aws#ModelNotReadyException", "ModelNotReadyException", "rate_limited"),
        (403, b"ExpiredTokenException", "ExpiredTokenException", "key_refused"),
        (400, b"ServiceQuotaExceededException", "ServiceQuotaExceededException", "key_refused"),
        (400, b"ValidationException", "ValidationException", "bad_request"),
        (400, b"not a \xff name", "http_400", "bad_request"),
    ],
)
def test_aws_names_an_error_in_a_header(status, named, error_type, kind):
    result = result_of(status, b'{"message": "No."}', headers=[(b"x-amzn-errortype", named)])
    assert (result.error_type, result.report.error_type) == (error_type, error_type)
    assert (result.kind, result.retryable) == (kind, status == 429)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_that_the_client_will_follow_is_no_failure(status):
    result = result_of(status, headers=[(b"location", b"/elsewhere")])
    assert (result.outcome, result.blame.fault) == (None, "none")
    assert not (result.has_failed or result.loses_answer)
    assert result_of(status).loses_answer
