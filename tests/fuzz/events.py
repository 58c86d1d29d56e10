"""The `dialects` target, with a mutator that keeps the JSON valid and so reaches the deep rules."""

import ast
import copy
import json
import random
from contextlib import suppress
from functools import cache
from pathlib import Path

import lastword_auditor.dialects
import lastword_harness.models
from lastword_auditor.framing.body import BodyDecoder
from lastword_auditor.values import parse
from tests.fuzz.dialects import NAMES, WORDS, check, seeds

__all__ = ["WORDS", "check", "mutate", "seeds"]

ODD = [None, True, False, 0, 1, 2, -1, 2**63, 10**400, 0.5, float("nan"), float("inf")]
ODD += ["", "0", "{", "{}", "[1]", "x" * 600, "\ud83d", "\0", [], {}, [None], [[]], [{}]]


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    settings, events = bytearray(data[:3].ljust(3, b"\0")), decoded(data[3:])
    settings[2] = rng.randrange(256)
    if rng.random() < 0.1:
        settings[1] = rng.randrange(256)
    words, fields = vocabulary(settings[0] % len(NAMES))
    for _ in range(rng.randint(1, 3)):
        holder = events if rng.random() < 0.2 else rng.choice(list(containers(events)))
        key, sound = rng.choice(fields)
        value = copy.deepcopy(rng.choice([sound, rng.choice(ODD), rng.choice(words)]))
        edit(rng, holder, rng.choice([key, rng.choice(words)]), value)
    texts = ["[DONE]" if event is None else json.dumps(event) for event in events]
    body = rng.choices(
        ["".join(f"data: {text}\n\n" for text in texts), f"[{','.join(texts)}]", "\n".join(texts)],
        weights=[8, 1, 1],
    )[0]
    return (bytes(settings) + body.encode())[:max_size]


def edit(rng, holder, new_key, value):
    places = list(holder) if isinstance(holder, dict) else range(len(holder))
    action = rng.choice(["add", "add", "replace", "remove"]) if places else "add"
    if action == "remove":
        del holder[rng.choice(places)]
    elif action == "replace":
        holder[rng.choice(places)] = value
    elif isinstance(holder, dict):
        holder[new_key] = value
    else:
        holder.insert(rng.randint(0, len(holder)), copy.deepcopy(rng.choice([*holder, value])))


def decoded(body):
    decoder = BodyDecoder(1 << 20)
    return [parse(data) for _, data, _ in decoder.feed(body) + decoder.close()]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


@cache
def vocabulary(dialect):
    """The words that the source looks for, and the fields that the dialect's replies have."""
    words = set()
    stem = NAMES[dialect].removesuffix("-messages").replace("-", "_")
    for package in (lastword_auditor.dialects, lastword_harness.models):
        for path in Path(package.__file__).parent.glob(f"{stem}*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                with suppress(AttributeError):
                    words.add(node.target.id if isinstance(node, ast.AnnAssign) else node.value)
    fields = {
        (key, str(value)[:40]): (key, value)
        for seed in seeds(recorded=True)
        if seed[0] == dialect
        for holder in containers(decoded(seed[3:]))
        if isinstance(holder, dict)
        for key, value in holder.items()
    }
    return sorted(w for w in words if isinstance(w, str) and " " not in w), list(fields.values())
