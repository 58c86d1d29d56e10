"""Tells the operator why no upstream can be called. Every request may meet such a trouble."""

import logging
from time import monotonic

from lastword.records.metrics.refusals import QUIET_SECONDS
from lastword.records.metrics.registry import Metrics
from lastword_auditor.wire import Ending

_WARNINGS = {
    Ending.OUT_OF_RESOURCES: "an upstream could not be called, as this machine has run out of %s",
    Ending.PROXY_REFUSED: "the forward proxy refuses us, so check its password and its rules: %s",
}
_quiet_until: dict[str, float] = {}  # by the details, of which there are six
logger = logging.getLogger(__name__)


def note_own_trouble(ending: Ending, details: str, metrics: Metrics) -> None:
    if ending is Ending.OUT_OF_RESOURCES:
        metrics.refusals(details).inc(1)
    if ending in _WARNINGS and monotonic() >= _quiet_until.get(details, 0):
        _quiet_until[details] = monotonic() + QUIET_SECONDS
        logger.warning(_WARNINGS[ending], details)
