"""What a careless server or a bad connection does to a stream."""

import json
import re
from dataclasses import dataclass, replace

from tests.never_worse.healthy import Event

CONTENT = ("text", "call", "arguments")  # in the dialects that have no terminal event


@dataclass(frozen=True)
class Stream:
    events: tuple[Event, ...]
    kinds: tuple[str, ...] = ()  # of the mutations so far
    scrap: bytes = b""  # half an event
    ending: str | None = None  # `close` or `reset`, once it has been broken off
    unsent: tuple[Event, ...] = ()  # because of that

    @property
    def body(self):
        return b"".join(event.encode() for event in self.events) + self.scrap

    @property
    def is_cut_before_last_word(self):
        return self.ending is not None and not any(event.is_last_word for event in self.events)

    @property
    def breaks_at_an_early_finish(self):
        """A finish reason came amid the content, and the stream broke before it could show that."""
        sent = [e for e in self.events if e.is_last_word or e.label in CONTENT]
        loses_content = any(event.label in CONTENT for event in self.unsent)
        return loses_content and len(sent) > 1 and sent[-1].is_last_word

    def unbroken(self):
        return Stream(self.events + self.unsent)

    def but(self, kind, events, **changes):
        return replace(self, events=tuple(events), kinds=(*self.kinds, kind), **changes)


def drop(stream):
    events = stream.events
    for at, event in enumerate(events):
        yield stream.but(f"drop {event.label}", events[:at] + events[at + 1 :])


def double(stream):
    events = stream.events
    for at, event in enumerate(events):
        yield stream.but(f"double {event.label}", events[: at + 1] + events[at:])


def swap(stream):
    events = stream.events
    for at in range(len(events) - 1):
        one, other = events[at : at + 2]
        swapped = (*events[:at], other, one, *events[at + 2 :])
        yield stream.but(f"swap {one.label} and {other.label}", swapped)


def cut(stream, verb="cut", ending="close"):
    for at, event in enumerate(stream.events):
        where = "after" if any(e.is_last_word for e in stream.events[:at]) else "before"
        for scrap in (b"", event.encode()[:-7]):
            kind = f"{verb} {where} the last word" + (", inside an event" if scrap else "")
            sent, unsent = stream.events[:at], stream.events[at:]
            yield stream.but(kind, sent, scrap=scrap, ending=ending, unsent=unsent)


def reset(stream):
    yield from cut(stream, "reset", "reset")
    yield stream.but("reset at the end", stream.events, ending="reset")


def _template(template):
    return lambda event: replace(event, template=template)


def _json(pattern, replacement):
    def edit(event):
        if isinstance(event.data, str):
            return event
        return replace(event, data=json.loads(re.sub(pattern, replacement, json.dumps(event.data))))

    return edit


def _unknown_type(event):
    if event.name is None or isinstance(event.data, str):
        return event
    name = f"{event.name}_v2"
    return replace(event, name=name, data=event.data | {"type": name}, is_last_word=False)


def _broken_json(event):
    text = event.data if isinstance(event.data, str) else json.dumps(event.data)
    return replace(event, data=text[:-1], is_last_word=False)


_REASON = r'("(?:finish_reason|stop_reason|finishReason)": )'
# Each is tried on all of a stream's events.
HABITS = {
    "with CRLF": _template("{name}data: {data}\r\n\r\n"),
    "with no space": _template("{name}data:{data}\n\n"),
    "with ids": _template("id: 7\n{name}data: {data}\n\n"),
    "with comments": _template(": wait\n\n{name}data: {data}\n\n"),
    "with blank lines": _template("{name}data: {data}\n\n\n"),
    "with no names": lambda event: replace(event, name=None),
    "with a new field": _json(r"^\{", '{"novel": {"a": [1]}, '),
    "with index 1": _json(
        r'"index": 0, "(delta": \{"(?!type|stop)|delta": \{\}|content")', r'"index": 1, "\1'
    ),
    "with indexes as strings": _json(r'(index": )(\d+)', r'\1"\2"'),
    "with sequence number 0": _json(r'("sequence_number": )\d+', r"\g<1>0"),
    "with no sequence numbers": _json(r', "sequence_number": \d+', ""),
    "with a number for a token": _json(r'"4"', "4"),
    "with the other case of reason": _json(_REASON + r'("\w+")', lambda m: m[1] + m[2].swapcase()),
    "with the reason end": _json(_REASON + r'"\w+"', r'\1"end"'),
    "with an unknown reason": _json(_REASON + r'"\w+"', r'\1"weary"'),
    "with null as a string": _json(_REASON + "null", r'\1"null"'),
    "with null as an empty string": _json(_REASON + "null", r'\1""'),
}
# Each is tried on one event at a time.
SLIPS = {
    "as an unknown type": _unknown_type,
    "as broken JSON": _broken_json,
    "after a null frame": _template("data: null\n\n{name}data: {data}\n\n"),
}


def respell(stream):
    events = stream.events
    for words, habit in HABITS.items():
        if (spelt := tuple(map(habit, events))) != events:
            yield stream.but(f"respell {words}", spelt)
    for words, slip in SLIPS.items():
        for at, event in enumerate(events):
            if slip(event) != event:
                spelt = (*events[:at], slip(event), *events[at + 1 :])
                yield stream.but(f"respell {event.label} {words}", spelt)


MUTATIONS = (drop, double, swap, respell, cut, reset)


def every_single(stream):
    return [mutant for mutation in MUTATIONS for mutant in mutation(stream)]


def at_random(stream, random, times):
    """Nothing follows a break."""
    while len(stream.kinds) < times and stream.ending is None:
        stream = random.choice([*random.choice(MUTATIONS)(stream)] or [stream])
    return stream
