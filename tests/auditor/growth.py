"""What a protocol may grow next, added at random to a healthy stream in any dialect."""

import copy

from tests.auditor.formats import COHERE, CONVERSE, FORMATS, INTERACTIONS, OLLAMA, Format
from tests.auditor.streams import ARGUMENTS, CHAT, DONE, GEMINI, MESSAGES, RESPONSES

NEW = "hologram"
# Names that the audit reads elsewhere, which something new is free to use in its own way.
NAMES = ("text", "thinking", "content", "id", "arguments", "partial_json", "function", "depth")
VALUES = (7, "x", True, None, {"a": [1]}, [1, "b"], [{"text": {}}])


class Spoken(Format):
    """One of the first four dialects, as a `Format`."""

    def __init__(self, speaker, path, trailer=()):
        self.name, self.stream, self.words = speaker.name, speaker.stream, speaker.words
        self.path, self.trailer = path, trailer

    def __repr__(self):
        return self.name


EVERY = (
    Spoken(CHAT, "/v1/chat/completions", (DONE,)),
    Spoken(RESPONSES, "/v1/responses"),
    Spoken(MESSAGES, "/v1/messages"),
    Spoken(GEMINI, "/v1beta/models/m:streamGenerateContent?alt=sse"),
    *FORMATS,
)


def grown(form, random):
    """A stream's events, with a few unknown things among them."""
    has_call = form.name != "openai-completions" and random.random() < 0.5
    reason = form.words.tool if has_call else None
    events = copy.deepcopy(form.stream(reason, ARGUMENTS if has_call else None))
    for number in range(random.randint(1, 4)):
        change = random.choice([add_field, add_event, add_unit, add_unit])
        change(form, events, random, 50 + number)
    return [*events, *form.trailer], "tool_use" if has_call else "completed"


def oddity(random):
    return {name: random.choice(VALUES) for name in random.sample(NAMES, 3)} | {"type": NEW}


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            yield from objects_in(inner)


def add_field(form, events, random, index):
    event = random.choice([event for event in events if isinstance(event, dict)])
    places = list(objects_in(event))[form is CONVERSE :]  # its outer object is only a name
    random.choice(places)[f"{NEW}_{index}"] = copy.deepcopy(random.choice(VALUES))


def add_event(form, events, random, index):
    """Never the first: where other APIs share a path, that one says whose reply it is."""
    event = oddity(random) | {"index": random.choice([0, index]), "delta": random.choice(VALUES)}
    if form is INTERACTIONS:
        event["event_type"] = NEW
    event = copy.deepcopy(event)
    events.insert(
        random.randint(1, len(events)), form.frame({NEW: event}) if form is CONVERSE else event
    )


def add_unit(form, events, random, index):
    """Its events are dropped, doubled and scattered, since its rules are not known."""
    unit = copy.deepcopy(unit_of(form, random, index))
    if form.name in ("openai-chat", "openai-completions", "gemini", "ollama"):
        events[1:1] = unit  # they have no units: content after the last word would reopen it
        return
    for event in unit:
        for _ in range(random.choice([0, 1, 1, 1, 2])):
            events.insert(random.randint(1, len(events)), event)
    events.insert(1, unit[0])  # or its bare end would concern nothing that is unknown


def unit_of(form, random, index):
    first, more = oddity(random), oddity(random)
    if form.name == "anthropic-messages":
        return MESSAGES.block(first, more, index=index)
    if form.name == "openai-responses":
        inside = RESPONSES.message(index=index)[1:-1]
        return RESPONSES.item(first, *inside, index=index)
    if form is INTERACTIONS:
        return form.step(index, first, more)
    if form is COHERE:
        return [e | {"index": index} for e in form.block("content", "content", first, more)]
    if form is CONVERSE:
        halves = {"Start": {"start": {NEW: first}}, "Delta": {"delta": {NEW: more}}, "Stop": {}}
        return [{f"contentBlock{k}": {"contentBlockIndex": index} | v} for k, v in halves.items()]
    if form is OLLAMA:
        return [{"message": {"content": "", NEW: first}, "done": False}]
    if form.name == "gemini":
        return [GEMINI.chunk({NEW: first})]
    return [CHAT.chunk(content=[{"type": NEW, NEW: first}], **{NEW: more})]
