"""A tool's effect outlives the branch on which it ran, so every other path tells of it.

The calls stay in their branch. What a path shows of them is worked out when it is needed.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import pairwise

from lastword_harness import events
from lastword_harness.content.messages import (
    ToolResultPart,
    ToolUsePart,
    calls_of,
    parts_of,
    results_of,
)
from lastword_harness.content.statuses import status_of, with_status
from lastword_harness.sessions.branches import Branch, Tree, forks
from lastword_harness.tools import output

MAX_TOLD_CALLS = 50  # in a note to the model, or in an event. A history has them all
MAX_TOLD_CHARACTERS = 1000  # of a call's input, and of its result, in a note
EVENT_CHARACTERS = 32_000  # beyond them, an event has older branches' calls only in brief
BRIEF_CHARACTERS = 100


def by_position(tree: Tree) -> dict[int, events.EarlierCalls]:
    """By the user's message at which their branches leave the path."""
    if "branches" not in tree:
        return {}
    asked = [at for at, message in enumerate(tree["messages"]) if message["role"] == "user"]
    found: dict[int, list[events.EarlierCalls]] = {}
    for key, fork in forks(tree).items() if asked else ():
        if (made := _made_in(tree["branches"][key])).calls:
            found.setdefault(next((at for at in asked if at >= fork), asked[-1]), []).append(made)
    return {at: _joined(made) for at, made in found.items()}


def announced(tree: Tree, start: int) -> list[events.EarlierCalls]:
    """For a turn whose path is new from `start` on. Its size does not grow with every edit."""
    told: list[events.EarlierCalls] = []
    room, count = EVENT_CHARACTERS, 0
    for key, fork in reversed(forks(tree).items()):
        if fork >= start and count < MAX_TOLD_CALLS:
            made = _made_in(tree["branches"][key])
            told.append(made if room > 0 else _in_brief(made))
            room, count = room - _size(made), count + len(made.calls)
    return [_joined(told[::-1])] if count else []


def in_words(call: ToolUsePart, result: ToolResultPart) -> str:
    ending = {"done": "gave", "failed": "failed"}.get(status_of(result), "ended")
    said = brief(result["content"][: MAX_TOLD_CHARACTERS + 1])
    return f"{call['name']} with {brief(call['input'])} {ending}: {said}"


def brief(value: object, most: int = MAX_TOLD_CHARACTERS) -> str:
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False, default=str).iterencode(value):
        if len(text := text + piece) > most:
            return f"{text[:most]}…"
    return text


def _made_in(branch: Branch) -> events.EarlierCalls:
    rounds = []
    for said, answer in pairwise(branch["messages"]):
        results = {r["toolUseId"]: with_status(r) for r in results_of(parts_of(answer))}
        made = () if "earlier" in said else calls_of(parts_of(said))
        if calls := [c for c in made if c["id"] in results and _has_effects(c, results[c["id"]])]:
            gave = [results[call["id"]] for call in calls]
            rounds.append(events.EarlierCalls(calls, gave, said.get("surfaces", ())))
    return _joined(rounds)


def _has_effects(call: ToolUsePart, result: ToolResultPart) -> bool:
    is_harmless = call.get("readOnly") or call["name"] == output.NAME
    return not is_harmless and result["status"] in ("done", "failed", "unknown")


def _joined(parts: Sequence[events.EarlierCalls]) -> events.EarlierCalls:
    return events.EarlierCalls(
        [call for part in parts for call in part.calls],
        [result for part in parts for result in part.results],
        [surface for part in parts for surface in part.surfaces] or (),
    )


def _size(made: events.EarlierCalls) -> int:
    """A stored file's size is not known here, so it fills an event."""
    texts: Iterable[str] = (
        *(brief(call["input"], EVENT_CHARACTERS) for call in made.calls),
        *(result["content"] for result in made.results),
        *(surface["line"] for surface in made.surfaces),
    )
    has_files = any(result.get("files") for result in made.results)
    return sum(map(len, texts)) + has_files * EVENT_CHARACTERS


def _in_brief(made: events.EarlierCalls) -> events.EarlierCalls:
    calls, results = [call.copy() for call in made.calls], [r.copy() for r in made.results]
    for call, result in zip(calls, results, strict=True):
        call.pop("proposed", None)
        result.pop("files", None)
        if len(given := brief(call["input"])) > MAX_TOLD_CHARACTERS:
            call["input"] = {"…": given[:BRIEF_CHARACTERS]}
        if len(result["content"]) > BRIEF_CHARACTERS:
            result["content"] = f"{result['content'][:BRIEF_CHARACTERS]}…"
    return events.EarlierCalls(calls, results)
