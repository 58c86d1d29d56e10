"""Each refusal at a limit is counted. The log hears of a limit at most once a minute."""

import logging
from time import monotonic

from lastword.records.metrics.registry import Metrics

QUIET_SECONDS = 60
logger = logging.getLogger(__name__)


class Refusals:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._quiet_until: dict[str, float] = {}

    def note(self, limit: str) -> None:
        self._metrics.refusals(limit).inc(1)
        if monotonic() >= self._quiet_until.get(limit, 0):
            self._quiet_until[limit] = monotonic() + QUIET_SECONDS
            logger.warning("a client was refused at the limit %s", limit)
