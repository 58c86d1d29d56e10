"""What a rescue must know of a dialect: the parts of its events, and how to ask for the rest."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, TypeAlias

from lastword_auditor.values import dig, objects_in, parse

Json: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[str, ...]
Place: TypeAlias = tuple[Json, str]  # an object, and one of its keys
MAX_VALUES = 200_000  # of one event


class Role(Enum):
    FRAME = auto()  # it opens or closes a unit of text
    TEXT = auto()
    THOUGHT = auto()  # reasoning that nothing signs, and no id names
    SEALED = auto()  # any other reasoning. It goes back on the next turn, and must be as it came
    OTHER = auto()  # media, citations, a tool's work, and whatever we don't know
    END = auto()  # a stop reason


class Part(NamedTuple):
    """An event with no parts has nothing that a client adds to its answer."""

    role: Role
    value: Any = None  # the words, or what two attempts must have alike
    unit: Any = None  # the block or item that the words belong to
    places: tuple[Place, ...] = ()  # where the words stand, or a frame's id

    def rewrite(self, value: str) -> None:
        for holder, key in self.places:
            holder[key] = value


SIGNED = Part(Role.SEALED)  # with no value, as no other attempt would have the same
END = Part(Role.END)


def is_too_long(data: bytes) -> bool:
    """To decode whole, in one turn of the event loop."""
    return len(data) > MAX_VALUES and sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES


def event_in(data: bytes) -> Json | None:
    event = None if is_too_long(data) else parse(data)
    return event if isinstance(event, dict) else None


def words(role: Role, holder: Any, *keys: str, unit: Any = None) -> list[Part]:
    """Some servers say the same under several keys."""
    places = tuple((holder, key) for key in keys if dig(holder, key))
    if not places:
        return []
    value = holder[places[0][1]]
    if type(value) is not str or any(holder[key] != value for _, key in places):
        return [Part(Role.OTHER, [holder[key] for _, key in places])]
    return [Part(role, value, unit, places)]


def places_at(value: Any, *paths: Path) -> Iterator[Place]:
    """Those that exist. A list on the way stands for each of its objects."""
    for first, *rest in paths:
        for holder in [value] if isinstance(value, dict) else objects_in(value):
            if rest:
                yield from places_at(holder.get(first), tuple(rest))
            elif holder.get(first) is not None:
                yield holder, first


class Seam:
    """As it stands it knows nothing, so a reply is rescued only while its reader has none of it."""

    # In events.
    reply_id: ClassVar[tuple[Path, ...]] = ()  # and what else stays the same throughout a reply
    unit_ids: ClassVar[tuple[Path, ...]] = ()
    openings: ClassVar[tuple[Path, ...]] = ()  # what a client would add up, if it came twice
    whole_texts: ClassVar[tuple[Path, ...]] = ()  # that repeat the deltas
    usages: ClassVar[tuple[Path, ...]] = (("usage",),)
    usage_paths: ClassVar[Mapping[str, tuple[Path, ...]]] = {}  # if they are not its tracker's
    sequence: ClassVar[str] = ""  # the field that numbers them
    # For a generation that the provider keeps: the field that marks an event, and the parameter.
    cursor: ClassVar[tuple[str, str] | None] = None

    # In requests.
    is_stored: ClassVar[bool] = False  # the provider keeps a reply under its id, unless told not to
    history: ClassVar[str] = ""  # the field that a prefix is added to, if there can be one
    speaker: ClassVar[str] = "assistant"
    limits: ClassVar[tuple[Path, ...]] = (("max_tokens",),)

    def parts(self, event: Json) -> list[Part]:
        return [Part(Role.OTHER, event)]

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def question(self, text: str) -> Any:
        """A whole history."""
        return [self.turn("user", text)]

    def with_prefix(self, history: Any, text: str, marks: Json) -> Any:
        """None if the history can take none."""
        if not isinstance(history, list) or not history or dig(history[-1], "role") == self.speaker:
            return None
        return [*history, self.turn(self.speaker, text) | marks]
