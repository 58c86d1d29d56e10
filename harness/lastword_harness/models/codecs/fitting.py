"""A request's tools, thinking and sampling, as the nearest that its model takes."""

import hashlib
import logging
from dataclasses import replace
from functools import cache
from typing import TypeAlias, get_args

from lastword_harness.content.messages import Part, SessionMessage, parts_of
from lastword_harness.models.base import ModelRequest, PromptBlock
from lastword_harness.models.codecs.schemas import plain_schema
from lastword_harness.models.profile import Effort, Profile

LONGEST_NAME = 64
_UNFORCED = (None, "auto", "none")
# None says nothing, False is off, True is the model's own measure; or a budget, or an effort.
Thinking: TypeAlias = bool | int | str | None
_SCALE: tuple[str, ...] = get_args(Effort)
_EFFORTS = ((2048, "low"), (16384, "medium"))  # up to so many tokens
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
HIGH_BUDGET = 24576  # the most that all models with a budget take
logger = logging.getLogger(__name__)


def fitted(request: ModelRequest, profile: Profile) -> tuple[ModelRequest, dict[str, str]]:
    """Also the tools' own names, by the names that they are sent under where those differ."""
    names: dict[str, str] = {}
    if profile["names_begin_with_letter"]:
        request, names = _renamed(request)
    if profile["plain_schemas"]:
        tools = [replace(t, input_schema=plain_schema(t.input_schema)) for t in request.tools]
        request = replace(request, tools=tools)
    options = request.options
    if not request.tools:  # there is nothing to choose from
        request = replace(request, options=replace(options, tool_choice=None))
    elif (choice := options.tool_choice) not in _UNFORCED:
        if profile["forces_tools"] == "without_thinking":
            request = replace(request, options=replace(options, thinking=False))
        elif profile["forces_tools"] == "never":
            which = "one of the tools" if choice == "required" else f"the tool {choice}"
            system = [*request.system, PromptBlock(f"In this reply you must call {which}.")]
            request = replace(request, system=system, options=replace(options, tool_choice="auto"))
    return request, names


def _renamed(request: ModelRequest) -> tuple[ModelRequest, dict[str, str]]:
    declared = {tool.name for tool in request.tools}

    def sent(name: str) -> str:
        if name[:1].isalpha() or name.startswith("_"):
            return name
        if len(name) < LONGEST_NAME and f"_{name}" not in declared:
            return f"_{name}"
        mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
        return f"_{name[: LONGEST_NAME - 10]}_{mark}"

    def renamed(part: Part) -> Part:
        if part["type"] == "tool_use" or part["type"] == "tool_result":
            part = part.copy()
            part["name"] = sent(part["name"])
        return part

    messages: list[SessionMessage] = [
        {**message, "content": list(map(renamed, parts_of(message)))}
        for message in request.messages
    ]
    choice = request.options.tool_choice
    return replace(
        request,
        messages=messages,
        tools=[replace(tool, name=sent(tool.name)) for tool in request.tools],
        options=replace(request.options, tool_choice=choice and sent(choice)),
    ), {sent(name): name for name in declared if sent(name) != name}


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
