"""The options `thinking`, `temperature` and `top_p`, as the nearest that a model takes."""

import logging
from functools import cache
from typing import TypeAlias, get_args

from lastword_harness.models.profile import Effort, Profile

# None says nothing, False is off, True is the model's own measure; or a budget, or an effort.
Thinking: TypeAlias = bool | int | str | None
_SCALE: tuple[str, ...] = get_args(Effort)
_EFFORTS = ((2048, "low"), (16384, "medium"))  # up to so many tokens
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
HIGH_BUDGET = 24576  # the most that all models with a budget take
logger = logging.getLogger(__name__)


def is_on(thinking: Thinking) -> bool:
    return thinking not in (None, 0, "none")


def takes_efforts(profile: Profile) -> bool:
    return profile["efforts"] is None or bool(profile["efforts"])


def fitted_thinking(thinking: Thinking, profile: Profile) -> Thinking:
    has_efforts = takes_efforts(profile)
    if thinking is None or not (has_efforts or profile["takes_budget"]):
        return None
    if not is_on(thinking):
        if profile["thinking_off"] != "never":
            return False
        thinking = _SCALE[0]
    if isinstance(thinking, str):
        return _nearest(thinking, profile) if has_efforts else BUDGETS.get(thinking, HIGH_BUDGET)
    if thinking is True or profile["takes_budget"]:
        return thinking
    return _nearest(_effort_of(thinking), profile)


def effort(thinking: Thinking, profile: Profile) -> str | None:
    """For APIs that take no budget."""
    fitted = fitted_thinking(thinking, profile)
    if fitted is None or isinstance(fitted, str):
        return fitted
    if fitted is False:
        return "none"
    return _nearest("medium" if fitted is True else _effort_of(fitted), profile)


def _effort_of(budget: int) -> str:
    return next((name for most, name in _EFFORTS if budget <= most), "high")


def _nearest(wanted: str, profile: Profile) -> str:
    """Of two that are as near, the higher. A word that we don't know is the provider's to judge."""
    if not profile["efforts"] or wanted not in _SCALE:
        return wanted
    at = _SCALE.index(wanted)
    return min(profile["efforts"], key=lambda word: abs(_SCALE.index(word) - at - 0.1))


def takes_sampling(profile: Profile, thinking: object) -> bool:
    """Many models refuse `temperature` and `top_p` while they think, and some always.

    `thinking` is a body's effort, budget or type of thinking. None: it says nothing.
    """
    if thinking is None:
        return profile["sampling"] in ("always", "unless_thinking")
    if thinking in (0, "none", "disabled"):
        return profile["sampling"] != "never"
    return profile["sampling"] == "always"


@cache
def warn_once() -> None:
    logger.warning("temperature and top_p are left out for a model that would refuse them")
