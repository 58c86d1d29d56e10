"""Which rescues a request allows, once its reader has text."""

from collections.abc import Callable
from typing import NamedTuple

from lastword_auditor.attempts.result import AttemptResult, ResultKind
from lastword_auditor.audit import Audit
from lastword_auditor.dialects.base import Dialect
from lastword_auditor.report import Outcome
from lastword_auditor.requests import RequestInfo
from lastword_auditor.rescue.prefill import may_continue
from lastword_auditor.rescue.seams import seam_of
from lastword_auditor.rescue.seams.base import Json
from lastword_auditor.rescue.terms import NotRetried

OPENING_BYTES = 400  # of text, that may turn out to stand before a call


class Prospects(NamedTuple):
    reconnects: bool = False
    replays: bool = False
    continues: bool = False
    refusal: NotRetried = NotRetried.TEXT_SHOWN  # where it does none of these


def prospects_of(
    dialect: Dialect, info: RequestInfo, has_prefill: bool, read_request: Callable[[], Json | None]
) -> Prospects:
    if _is_kept(dialect, info):
        return Prospects(reconnects=True)
    if not (info.is_repeatable or has_prefill):
        return Prospects()
    if _is_stored(dialect, info):
        return Prospects(refusal=NotRetried.BOUND)
    continues = has_prefill and may_continue(seam_of(dialect), info, read_request() or {})
    return Prospects(replays=info.is_repeatable, continues=continues)


def is_break(result: AttemptResult) -> bool:
    """The connection failed, and perhaps not the generation."""
    return result.kind is ResultKind.BROKEN and result.outcome is not Outcome.INVALID


def could_be_tried(audit: Audit, result: AttemptResult, has_prefill: bool) -> bool:
    """For a reply that another mode lost. Its request is gone by then, so this errs upwards."""
    tracker, info = audit.tracker, audit.tracker.request
    if _is_kept(audit.dialect, info):
        return is_break(result) and audit.is_recognised
    if not result.retryable or (info.names_effects and result.was_sent):
        return False
    text_size = sum(text.size for text in tracker.texts)
    if not info.streamed or text_size <= (OPENING_BYTES if info.offers_tools else 0):
        return True
    continues = has_prefill and not (info.offers_tools or info.asks_for_json)
    return (info.is_repeatable or continues) and not _is_stored(audit.dialect, info)


def _is_stored(dialect: Dialect, info: RequestInfo) -> bool:
    """The client would keep the first attempt's id, under which the provider has half an answer."""
    return seam_of(dialect).is_stored and not info.is_unstored


def _is_kept(dialect: Dialect, info: RequestInfo) -> bool:
    return info.in_background and info.streamed and seam_of(dialect).cursor is not None
