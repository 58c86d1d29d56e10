"""How a broken reply ends for each client, so that it notices, and retries as it would have.

A client that is not listed gets the error event and a broken connection, which none can miss.
The twin test holds each row against the client itself.
"""

import re
from collections.abc import Sequence
from enum import Flag, auto
from typing import NamedTuple


class Cause(Flag):
    CUT = auto()  # the body ended cleanly
    RESET = auto()  # or it stalled, or Lastword stopped it
    REPORTED = auto()  # by the provider, in an event
    INVALID = auto()
    BREAK = CUT | RESET
    ANY = BREAK | REPORTED | INVALID


class Stage(Flag):
    """How far the reply had got."""

    NO_CONTENT = auto()
    WITHHELD = auto()  # there was content, but the client has none
    CONTENT = auto()
    CALL = auto()  # the client has been given a tool call
    EARLY = NO_CONTENT | WITHHELD
    ANY = EARLY | CONTENT | CALL


class ErrorForm(NamedTuple):
    has_event: bool = True
    breaks_off: bool = True
    is_final: bool = False  # in words on which the client does not try again
    is_also_bare: bool = False  # JSON outside any event
    is_providers: bool = False  # the provider's own event, in place of ours


class Habits(NamedTuple):
    sign: bytes = b""  # a pattern for its `user-agent`
    forms: tuple[tuple[Cause, Stage, ErrorForm], ...] = ()  # the first that fits
    resumes: bool = False  # from a checkpoint, after a break
    ignores_should_retry: bool = False  # only a status below 500 keeps it from retrying
    retries_half_a_body: bool = True  # of a reply that is not streamed

    def form_for(self, cause: Cause, stage: Stage) -> ErrorForm:
        fitting = (form for causes, stages, form in self.forms if cause & causes and stage & stages)
        return next(fitting, ErrorForm())


BREAK = ErrorForm(has_event=False)
_CLEAN = ErrorForm(breaks_off=False)
_PROVIDERS = ErrorForm(breaks_off=False, is_providers=True)
# Gemini CLI's version of Google's SDK ignores an error event. It raises on bare JSON, and can retry
# after that, but not after a broken connection.
_BARE = ErrorForm(breaks_off=False, is_also_bare=True)
_GOOGLE_JS = (
    # The CLI keeps the calls of a reply that it retries, and would run the tool twice.
    (Cause.ANY, Stage.CALL, _BARE._replace(breaks_off=True, is_final=True)),
    (Cause.RESET, Stage.ANY, _BARE._replace(is_final=True)),
    (Cause.ANY, Stage.ANY, _BARE),
)

CLIENTS = (
    # After an error event it asks again without streaming, and then gives up on a long answer.
    Habits(
        rb"^claude-cli/",
        ((Cause.BREAK, Stage.ANY, BREAK), (Cause.REPORTED, Stage.ANY, _PROVIDERS)),
    ),
    # It shows the message of an event that comes first only if the body then ends cleanly.
    Habits(rb"^codex[_-]", ((Cause.ANY, Stage.EARLY, _CLEAN),)),
    # It retries a break, but may give up on an event of ours, whichever it notices first.
    Habits(
        rb"^opencode/", ((Cause.REPORTED, Stage.ANY, _PROVIDERS), (Cause.ANY, Stage.ANY, BREAK))
    ),
    Habits(rb"^GeminiCLI", _GOOGLE_JS),
    Habits(rb"google-genai-sdk/.*gl-node/", _GOOGLE_JS, resumes=True),
    Habits(
        rb"google-genai-sdk/", resumes=True, ignores_should_retry=True, retries_half_a_body=False
    ),
    # Vercel's `ai` retries a break or an error that comes before any content, and no later one.
    Habits(
        rb"\bai-sdk[/-](openai|anthropic)",
        (
            (Cause.RESET | Cause.REPORTED, Stage.NO_CONTENT, _CLEAN),
            (Cause.ANY, Stage.EARLY, _CLEAN._replace(is_final=True)),
        ),
        ignores_should_retry=True,
    ),
    # With its other adapters, it would take a clean end for an empty answer.
    Habits(
        rb"\bai-sdk[/-]",
        ((Cause.ANY, Stage.EARLY, ErrorForm(is_final=True)),),
        ignores_should_retry=True,
    ),
    Habits(rb"^OpenAI/JS", retries_half_a_body=False),
    Habits(rb"^cohere/", ignores_should_retry=True, retries_half_a_body=False),
    Habits(rb"^Boto3/", ignores_should_retry=True),
)
_UNKNOWN = Habits()
_SIGNS = [(re.compile(habits.sign), habits) for habits in CLIENTS]
_LONGEST_NAME = 512


def habits_of(request_headers: Sequence[tuple[bytes, bytes]]) -> Habits:
    headers = dict(request_headers)
    # A browser does not let Google's SDK set the first.
    names = (
        headers.get(name, b"")[:_LONGEST_NAME] for name in (b"user-agent", b"x-goog-api-client")
    )
    said = b" ".join(names)
    return next((habits for sign, habits in _SIGNS if sign.search(said)), _UNKNOWN)
