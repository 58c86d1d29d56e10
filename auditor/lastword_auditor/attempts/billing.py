"""The tokens that an attempt is billed for: as reported, or else estimated from sizes."""

import re

from lastword_auditor.attempts.result import AttemptResult
from lastword_auditor.audit import Audit
from lastword_auditor.report import ANSWERS, Outcome, Tokens

BYTES_PER_TOKEN = 4
PROBE_EVERY_BYTES = 4096
MAX_PROBES = 1024
_BASE64 = re.compile(rb"(?!.{0,5}\\u)[\w+/=\\-]{96}")  # and no run of \uXXXX
_NONE = Tokens()


def prompt_tokens(body: bytes) -> int:
    """An estimate. It leaves out files, since a picture's bytes say nothing of its tokens."""
    size = len(body)
    if probes := min(size // PROBE_EVERY_BYTES, MAX_PROBES):
        step = size // probes
        size -= step * sum(1 for at in range(step // 2, size, step) if _BASE64.match(body, at))
    return size // BYTES_PER_TOKEN


def billed_tokens(audit: Audit, result: AttemptResult, prompt: int) -> tuple[Tokens | None, bool]:
    """With whether that is an estimate. None if the provider did no work that we know of."""
    if (report := result.report) is None:
        return None, False
    said = report.tokens or _NONE
    written = -(-audit.tracker.written_size // BYTES_PER_TOKEN)
    if said.input and (said.output or not written) and audit.claim in ANSWERS:
        return said, False
    if not (said.input or said.output or written or _was_under_way(audit, result)):
        return None, False
    # What was reported before a break is a running total, so it is only the least.
    input, output = said.input or prompt, max(said.output, written)
    cached = said.cache_read, said.cache_write, said.cache_write_1h
    return Tokens(input, output, *cached, said.reasoning), True


def _was_under_way(audit: Audit, result: AttemptResult) -> bool:
    if result.status is None:  # an unstreamed reply has no head until the model has finished
        return result.was_sent and result.outcome in (Outcome.CANCELLED, Outcome.TIMEOUT)
    return result.accepted and audit.claim is not Outcome.ERROR
