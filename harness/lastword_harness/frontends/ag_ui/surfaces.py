"""A2UI over AG-UI: a surface is an activity, and its button comes back in `forwardedProps`."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lastword_harness.frontends.base import ClientWire, Send, dump, in_field
from lastword_harness.frontends.exchanges import ChatExchange, creates_surface, structured
from lastword_harness.sessions.obscured import framed
from lastword_harness.sessions.session import Session

SURFACE = "a2ui-surface"
PRESSED = "a2ui-action-"  # begins the id of a user's message that a button made
MAX_RESTATED_CHARACTERS = 1 << 20  # of all the surfaces that one run may send whole
_CHANGES = ("updateComponents", "updateDataModel", "deleteSurface")


@dataclass(eq=False, slots=True)
class Activity:
    id: str
    lines: list[str] = field(default_factory=list)

    def content(self) -> dict[str, Any]:
        return {"a2ui_operations": list(map(structured, self.lines))}


class Activities:
    """An exchange has one for each surface. But a change joins the activity that it changes, since
    a client draws each from its own lines alone."""

    def __init__(self, exchanges: Iterable[ChatExchange]) -> None:
        self._latest: dict[str, Activity] = {}
        self.begun: dict[tuple[str, int | None], list[Activity]] = {}  # by exchange's key and round
        for exchange in exchanges:
            for number, round in exchange.numbered_rounds():
                for surface in round.surfaces:
                    activity = self.of(exchange.key, surface["surfaceId"], surface["line"])
                    if not activity.lines:
                        self.begun.setdefault((exchange.key, number), []).append(activity)
                    if creates_surface(surface["line"]):
                        activity.lines.clear()
                    activity.lines.append(surface["line"])

    def of(self, key: str, surface_id: str, line: str) -> Activity:
        id, latest = f"{key}:surface:{surface_id}", self._latest.get(surface_id)
        if latest is None or not (latest.id == id or _is_change(line)):
            latest = self._latest[surface_id] = Activity(id)
        return latest


class SurfaceStream:
    """Each line is a delta. A client that reads no deltas also gets the whole surface."""

    def __init__(self, earlier: Iterable[ChatExchange], reads_deltas: bool, replays: bool) -> None:
        self._activities = Activities(earlier)
        self._reads_deltas, self._replays = reads_deltas, replays
        self._room = MAX_RESTATED_CHARACTERS
        self._sent: dict[Activity, int] = {}  # how many lines, in this run
        self._too_long: set[Activity] = set()
        self._behind: dict[Activity, None] = {}

    def show(self, key: str, surface_id: str, line: str) -> Iterator[dict[str, Any]]:
        activity = self._activities.of(key, surface_id, line)
        is_anew = bool(activity.lines or self._sent.get(activity)) and creates_surface(line)
        if is_anew:  # a page refuses to create it twice
            activity.lines.clear()
        if is_anew or activity not in self._sent:
            self._sent[activity] = 0
            fits = self._make_room(activity, sum(map(len, activity.lines)))
            # Without its earlier lines, it must not take the place of what the client has.
            replaces = fits and bool(activity.lines or self._replays or is_anew)
            yield _snapshot(activity) | {"replace": replaces}
        add = {"op": "add", "path": "/a2ui_operations/-", "value": structured(line)}
        yield {"type": "ACTIVITY_DELTA", **_naming(activity), "patch": [add]}
        count = self._sent[activity] = self._sent[activity] + 1
        if not self._reads_deltas and self._make_room(activity, len(line)):
            activity.lines.append(line)
            self._behind[activity] = None
            if count.bit_count() == 1:  # ever more seldom, or the wire would be quadratic
                del self._behind[activity]
                yield _snapshot(activity)

    def catch_up(self) -> Iterator[dict[str, Any]]:
        behind, self._behind = self._behind, {}
        yield from map(_snapshot, behind)

    def _make_room(self, activity: Activity, size: int) -> bool:
        if size > self._room or activity in self._too_long:
            self._too_long.add(activity)
            self._behind.pop(activity, None)
            activity.lines.clear()
            return False
        self._room -= size
        return True


class UserAction(ClientWire):
    name: str
    surface_id: str
    context: Any = None
    timestamp: Any = None


def pressed_button(props: Mapping[str, Any], run_id: str, session: Session) -> Send | None:
    """Its id derives from the action, which CopilotKit repeats in each run that follows from it."""
    match props.get("a2uiAction"):
        case {"userAction": given}:
            with in_field("forwardedProps.a2uiAction.userAction"):
                action = UserAction.parse(given)
        case _:
            return None
    said = {"surfaceId": action.surface_id, "action": action.name, "context": action.context}
    text, secrets = framed([{"kind": "surfaceAction", **said}], session)
    digest = hashlib.sha256(dump([text, action.timestamp or run_id])).hexdigest()
    return Send(text=text, message_id=PRESSED + digest[:24], secrets=secrets)


def _is_change(line: str) -> bool:
    return isinstance(operation := structured(line), dict) and any(k in operation for k in _CHANGES)


def _naming(activity: Activity) -> dict[str, str]:
    return {"messageId": activity.id, "activityType": SURFACE}


def _snapshot(activity: Activity) -> dict[str, Any]:
    return {"type": "ACTIVITY_SNAPSHOT", **_naming(activity), "content": activity.content()}
