"""What the auditor reads in a request, and what it does with it."""

import json

import pytest

from lastword_auditor.endpoints import find_endpoint
from tests.auditor.streams import CHAT, DONE, GEMINI, MESSAGES, RESPONSES, judge, numbered, verdict

GENERATE = "/v1beta/models/m:generateContent"
TOOLS = [{"name": "f"}]


def read(path, request, method="POST", query=""):
    body = request if isinstance(request, bytes) else json.dumps(request, indent=1).encode()
    return find_endpoint(method, path, query).read_request(path, body)


@pytest.mark.parametrize("odd", [{}, {"user": float("nan")}], ids=["JSON", "lenient JSON"])
@pytest.mark.parametrize(
    ("path", "asked", "expected"),
    [
        ("/chat/completions", {}, (1, None, False)),
        ("/chat/completions", {"n": 3, "max_completion_tokens": 7, "tools": TOOLS}, (3, 7, True)),
        ("/chat/completions", {"n": "3", "max_tokens": -1, "tools": []}, (None, None, False)),
        ("/chat/completions", {"functions": TOOLS, "tools": None}, (1, None, True)),
        (
            "/responses",
            {"max_output_tokens": 7, "tools": TOOLS, "tool_choice": "none"},
            (1, 7, False),
        ),
        ("/messages", {"tools": TOOLS, "tool_choice": {"type": "none"}}, (1, None, False)),
        (GENERATE, {"generationConfig": {"candidateCount": 2}, "tools": TOOLS}, (2, None, True)),
        (GENERATE, {"generation_config": {"max_output_tokens": 7}}, (1, 7, False)),
        (
            GENERATE,
            {"tools": TOOLS, "toolConfig": {"functionCallingConfig": {"mode": "NONE"}}},
            (1, None, False),
        ),
    ],
)
def test_what_a_request_asks_for(path, asked, odd, expected):
    info = read(path, asked | odd)
    assert (info.choices, info.token_limit, info.offers_tools) == expected
    assert (info.resumes, info.is_form_known) == (False, True)


@pytest.mark.parametrize("asked", [b"", b"\x00", b"[]", {"stream": "true"}])
def test_a_request_that_we_cannot_read_insists_on_no_form(asked):
    assert not read("/chat/completions", asked).is_form_known


@pytest.mark.parametrize(
    ("query", "resumes"),
    [
        ("stream=true&starting_after=4", True),
        ("starting_after=0&stream=true", True),
        ("stream=true", False),
    ],
)
def test_only_starting_after_resumes(query, resumes):
    assert read("/v1/responses/r1", b"", "GET", query).resumes is resumes


def test_a_missing_start_is_excused_only_by_a_resume():
    rest = RESPONSES.stream()[3:]
    assert verdict(RESPONSES, rest, resumes=True) == "completed missing_start?"
    assert judge(RESPONSES, numbered(rest, 3), resumes=False).outcome == "invalid"


def test_a_form_that_was_not_asked_for(dialect):
    whole, stream = json.dumps(dialect.whole()).encode(), [*dialect.stream(), DONE]
    assert verdict(dialect, whole, streamed=True) == "invalid unexpected_form"
    assert verdict(dialect, stream, streamed=False) == "invalid unexpected_form"
    assert verdict(dialect, whole, streamed=False) == "completed"
    assert verdict(dialect, stream, streamed=True) == "completed"
    assert verdict(dialect, json.dumps(dialect.error).encode(), streamed=True) == "error"
    lines = "\n".join(map(json.dumps, dialect.stream())).encode()
    assert verdict(dialect, lines, streamed=False) == "invalid unexpected_form"


def test_only_anthropics_sdks_need_event_names(dialect):
    events = dialect.stream()
    for at in (0, len(events) - 1):
        unnamed = [
            *events[:at],
            b"data: %s\n\n" % json.dumps(events[at]).encode(),
            *events[at + 1 :],
        ]
        expected = "invalid unexpected_form" if dialect is MESSAGES else "completed"
        assert verdict(dialect, unnamed, streamed=True) == expected
        assert verdict(dialect, unnamed) == "completed"


def test_a_token_limit_under_no_stop_reason():
    assert judge(CHAT, CHAT.whole("null"), token_limit=5).outcome == "incomplete"


@pytest.mark.parametrize("speaker", [CHAT, GEMINI], ids=repr)
def test_a_choice_that_never_began(speaker):
    one = speaker.stream()
    assert verdict(speaker, one, choices=2) == "transport_closed missing_terminal"
    assert verdict(speaker, [*one, DONE], choices=2) == "completed missing_choice?"
    assert verdict(speaker, [*one, DONE], choices=2, strict=True) == "invalid missing_choice"
    assert (
        verdict(speaker, speaker.whole(), choices=2, streamed=False) == "completed missing_choice?"
    )
    assert verdict(speaker, speaker.stream(speaker.words.refusal), choices=2) == "refusal"
    second = CHAT.chunk("stop", 1) if speaker is CHAT else GEMINI.chunk(finish="STOP", index=1)
    assert verdict(speaker, [*one, second], choices=2) == "completed"
