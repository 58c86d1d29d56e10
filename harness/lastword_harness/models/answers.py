"""Replies that a provider calls finished, but that are no answer: empty, or a call as text."""

import re
from collections.abc import Collection
from dataclasses import replace

from lastword_auditor.wire import AttemptResult, Outcome
from lastword_harness.content.messages import text_of
from lastword_harness.models.base import Failure, ModelRequest, Reply

EMPTY = "empty_answer: the model finished without saying anything"
LEAKED = "leaked_tool_call: the model wrote a tool call as text"
MAX_SEARCHED = 100_000  # characters at an answer's end
# Where the kinds of markup have the tool's name.
_CALLED = re.compile(r"""(?:[>\]=]\s{0,20}|name["']? ?[:=] ?["']|functions\.|call:)([\w-]{1,64})""")


def is_empty(reply: Reply) -> bool:
    is_finished = reply.outcome is Outcome.COMPLETED and reply.failure is None
    return is_finished and not (reply.may_be_empty or text_of(reply.parts).strip())


def rejected(reply: Reply, why: str) -> Reply:
    failure = Failure(f"invalid: {why}", retryable=True)
    return Reply(outcome=Outcome.INVALID, usage=reply.usage, failure=failure)


def judged(
    reply: Reply,
    result: AttemptResult,
    request: ModelRequest,
    tolerate: Collection[str],
    has_effects: bool,
) -> Reply:
    """The auditor only warns of these, since a relayed client can judge for itself."""
    if reply.outcome is not Outcome.COMPLETED or result.report is None:
        return reply
    codes = {found.code for found in result.report.diagnostics}.difference(tolerate)
    if "leaked_tool_call" in codes and _is_call(text_of(reply.parts), request):
        return rejected(reply, LEAKED)
    # The provider's own tools may have done the job, and such a request is never sent twice.
    may_be_done = has_effects and (request.may_be_empty or reply.native is not None)
    if not result.is_empty or "empty_answer" in tolerate or may_be_done:
        return replace(reply, may_be_empty=True)
    return reply if request.may_be_empty else rejected(reply, EMPTY)


def _is_call(text: str, request: ModelRequest) -> bool:
    """Prose that only mentions the markup names no tool in it, and goes on after it."""
    text = text[-MAX_SEARCHED:].rstrip()
    called = {name.lstrip("_") for name in _CALLED.findall(text)}  # a profile may add the _
    return text.endswith((">", "}", "]")) or any(
        t.name.lstrip("_") in called for t in request.tools
    )
