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


class Trait(Flag):
    NONE = 0
    RESUMES = auto()  # from a checkpoint, after a break
    MENDS_CALLS = auto()  # it runs no call whose arguments are not JSON, and tells the model
    IGNORES_SHOULD_RETRY = auto()  # only a status below 500 keeps it from retrying
    ENDS_AT_HALF_A_BODY = auto()  # of a reply that is not streamed, which others retry
    TIMES_EVENTS = auto()  # and not bytes, so only an event keeps it waiting


class Habits(NamedTuple):
    forms: tuple[tuple[Cause, Stage, ErrorForm], ...] = ()  # the first that fits
    traits: Trait = Trait.NONE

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

# Before any content, a provider's error would mean something else to them than it did after.
_AS_A_BREAK = ((Cause.REPORTED, ~Stage.WITHHELD, _PROVIDERS), (Cause.ANY, Stage.ANY, BREAK))

# By a pattern for the client's `user-agent`. One that is built on another has the habits of both.
CLIENTS = {
    # After an error event it asks again without streaming, and then gives up on a long answer.
    rb"^claude-cli/": Habits(_AS_A_BREAK, Trait.MENDS_CALLS),
    # It shows the message of an event that comes first only if the body then ends cleanly.
    rb"^codex[_-]": Habits(
        ((Cause.ANY, Stage.EARLY, _CLEAN),), Trait.MENDS_CALLS | Trait.TIMES_EVENTS
    ),
    # LangChain's adapter for OpenAI times events too, but it can't be told from the SDK.
    rb"^langchain-anthropic/": Habits((), Trait.TIMES_EVENTS),
    # It retries a break, but may give up on an event of ours, whichever it notices first.
    rb"^opencode/": Habits(_AS_A_BREAK, Trait.MENDS_CALLS),
    rb"pydantic-ai/|^Agents/Python": Habits((), Trait.MENDS_CALLS),
    rb"^GeminiCLI|google-genai-sdk/.*gl-node/": Habits(_GOOGLE_JS),
    rb"^(?!GeminiCLI).*google-genai-sdk/": Habits((), Trait.RESUMES),
    rb"google-genai-sdk/.*gl-python/|^cohere/": Habits(
        (), Trait.IGNORES_SHOULD_RETRY | Trait.ENDS_AT_HALF_A_BODY
    ),
    # Vercel's `ai` retries a break or an error that comes before any content, and no later one.
    rb"\bai-sdk[/-](openai|anthropic)": Habits(
        (
            (Cause.RESET | Cause.REPORTED, Stage.NO_CONTENT, _CLEAN),
            (Cause.ANY, Stage.EARLY, _CLEAN._replace(is_final=True)),
        )
    ),
    # With its other adapters, it would take a clean end for an empty answer.
    rb"\bai-sdk[/-]": Habits(
        ((Cause.ANY, Stage.EARLY, ErrorForm(is_final=True)),), Trait.IGNORES_SHOULD_RETRY
    ),
    rb"^OpenAI/JS": Habits((), Trait.ENDS_AT_HALF_A_BODY),
    rb"^Boto3/": Habits((), Trait.IGNORES_SHOULD_RETRY),
}
_NAMES = (b"user-agent", b"x-goog-api-client")  # a browser does not let an SDK set the first
_LONGEST_NAME = 512


def habits_of(request_headers: Sequence[tuple[bytes, bytes]]) -> Habits:
    headers, known = dict(request_headers), Habits()
    said = b" ".join(headers.get(name, b"")[:_LONGEST_NAME] for name in _NAMES)
    for sign, habits in CLIENTS.items():
        if re.search(sign, said):
            known = Habits(known.forms + habits.forms, known.traits | habits.traits)
    return known
