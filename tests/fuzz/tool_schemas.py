"""A page's tool, from an AG-UI request to the check of a call. An input is JSON: `[tool, input]`.

What the checker would send to a process runs here, where the fuzzer sees its coverage and where
no socket can be made.
"""

import copy
import json
import random
import signal
import sys
import threading
import warnings
from contextlib import contextmanager, suppress
from functools import cache
from itertools import product
from unittest.mock import patch

from jsonschema import validators

from lastword.chat.page_tools import check_page_tools
from lastword.net.errors import LimitError
from lastword.settings import Settings
from lastword_harness import HarnessError, Tool
from lastword_harness.frontends.ag_ui.request import AgUiRequest
from lastword_harness.support.large_json import excess
from lastword_harness.tools import checker, schemas
from tests.fuzz.events import ODD, containers, edit
from tests.fuzz.inputs import loop, run

# Of the processor, so that a busy machine changes nothing.
PROCESS_SECONDS, LOOP_SECONDS = 0.5, 3
DRAFTS = [getattr(validators, f"Draft{n}Validator") for n in (3, 4, 6, 7, 201909, 202012)]
DRAFT_URLS = [draft.META_SCHEMA["$schema"] for draft in DRAFTS]
REMOTE = "http://schemas.invalid/a.json"
DEFINITIONS = {"text": {"type": "string"}, "tree": {"items": {"$ref": "#/$defs/tree"}}}
RULES = [
    {"type": "string", "minLength": 1, "maxLength": 3, "format": "date", "pattern": "^a+$"},
    {"type": ["integer", "null"], "minimum": 0, "exclusiveMaximum": 9, "multipleOf": 0.5},
    {"enum": [1, "a", [1]], "const": "a", "default": 1},
    {"items": {"type": "integer"}, "prefixItems": [True], "contains": {}, "uniqueItems": True},
    {"anyOf": [{"$ref": "#/$defs/text"}, {"not": {}}], "oneOf": [{}, {"allOf": [False]}]},
    {"if": {"required": ["a"]}, "then": {"maxProperties": 1}, "dependentRequired": {"a": ["b"]}},
    {"patternProperties": {"^a": {}}, "additionalProperties": False, "propertyNames": {}},
    {"unevaluatedProperties": False, "unevaluatedItems": False, "$anchor": "a"},
    {"$ref": "#/$defs/tree"},
    {"$ref": "#/$defs/none"},
    {"$ref": REMOTE},
    {"$id": REMOTE, "$dynamicRef": "b.json#a"},
    {"type": "text"},
    {"pattern": "("},
]
VALUES = ["aaa", 2.5, [1, [1], 1], {"a": None}]
TEXTS = [*DRAFT_URLS, REMOTE, "#", "#a", "#/properties/a", "#/required/0", "http://[", "a", "b"]
TEXTS += ["object", "array", "number", "any", "(a*)*b", "a{99999999999}", "(?i)a", "[[a]", "a" * 40]
KEYWORDS = sorted({word for draft in DRAFTS for word in draft.VALIDATORS})
KEYWORDS += ["$schema", "$id", "id", "$defs", "definitions", "$dynamicAnchor", "else", "a", "b"]
WORDS = [word.encode() for word in KEYWORDS]


def seeds(recorded=False):
    for index, (rule, value) in enumerate(product(RULES, VALUES)):
        schema = {"properties": {"a": rule}, "required": ["a"], "$defs": DEFINITIONS}
        if index % 3 == 0:
            schema["$schema"] = DRAFT_URLS[index // 3 % len(DRAFTS)]
        yield json.dumps([{"name": "t", "parameters": schema}, {"a": value}]).encode()
    late = {"$schema": DRAFT_URLS[0], "properties": {"a": {"type": "text"}}}  # fails only in use
    yield json.dumps([{"name": "t", "parameters": late}, {"a": 1}]).encode()


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    pair = parsed(data) or parsed(next(seeds()))
    for _ in range(rng.randint(1, 3)):
        holders = list(containers(pair))[1:] or [pair]
        key, sound = rng.choice(list(rng.choice(RULES).items()))
        others = [rng.choice(source) for source in (ODD, TEXTS, RULES, VALUES, holders)]
        if rng.random() < 0.6:
            key, sound = rng.choice(KEYWORDS), rng.choice(others)
        edit(rng, rng.choice(holders), key, copy.deepcopy(sound))
    text = json.dumps(pair).encode()
    return text if len(text) <= max_size else data


def parsed(data):
    with suppress(ValueError, RecursionError):
        match pair := json.loads(data):
            case [_, _] if not excess(pair, sys.maxsize):  # deeper JSON is refused earlier
                return pair
    return None


def check(data):
    if pair := parsed(data):
        with offline(), patch.object(checker, "_pool", InProcess), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `re` has some about patterns
            with suppress(LimitError, checker.CheckTimeoutError):
                run(follow(*pair))


async def follow(declared, given):
    try:
        request = AgUiRequest.parse({"threadId": "t", "runId": "r", "tools": [declared]})
        (tool,) = request.browser_tools()
    except HarnessError as error:
        assert str(error).startswith("tools.0")
        return
    try:
        with within(LOOP_SECONDS, AssertionError("a check held the event loop")):
            await check_page_tools([tool], settings())
    except HarnessError as error:
        assert str(error).startswith(f"tools.0: tool {tool.name}: input_schema")
        assert len(str(error)) < 2 * schemas.MAX_PROBLEM_LENGTH
        assert not is_fit_for_code(tool)
        return
    assert is_fit_for_code(tool)

    try:
        with within(LOOP_SECONDS, AssertionError("a check held the event loop")):
            problems = await checker.check_input(tool.input_schema, given, PROCESS_SECONDS)
    except checker.CheckTimeoutError:
        raise
    except checker.CheckError as error:
        problems = [str(error)]
    else:
        assert all(problem.startswith("$") for problem in problems)
    assert len(problems) <= schemas.MAX_PROBLEMS
    assert all(0 < len(problem) <= schemas.MAX_PROBLEM_LENGTH for problem in problems)


def is_fit_for_code(tool):
    """A tool that is written in Python has its schema checked as it is made."""
    try:
        return bool(Tool(tool.name, tool.input_schema, None))
    except HarnessError:
        return False


@cache
def settings():
    return Settings(max_schema_values=1000)


class InProcess:
    def __init__(self, kind, pid):
        pass

    async def ask(self, request):
        name, _, arguments = json.loads(request)
        with within(PROCESS_SECONDS, checker.CheckTimeoutError()):
            answer = json.loads(json.dumps(schemas.answer(name, arguments)))
        if isinstance(answer, str):
            raise checker.CheckError(answer)
        return answer


@contextmanager
def within(seconds, error):
    """Raises `error` at the end, since the check may have caught what interrupted it."""
    is_late = False

    def interrupt(*_):
        nonlocal is_late
        is_late = True
        raise TimeoutError

    handler = signal.signal(signal.SIGVTALRM, interrupt)
    outer = signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *outer)
        signal.signal(signal.SIGVTALRM, handler)
        if is_late:
            raise error


@contextmanager
def offline():
    """Stops every use of the network before it begins, and fails even if that error is caught."""
    loop()  # it makes a pair of sockets as it starts
    guard = _guard()
    guard.attempts = attempts = []
    try:
        yield
    finally:
        del guard.attempts
    assert not attempts, f"it tried to leave the process: {attempts}"


@cache
def _guard():
    guard = threading.local()

    def hook(event, _):
        if event.startswith(("socket.", "urllib.", "subprocess.")) and hasattr(guard, "attempts"):
            guard.attempts.append(event)
            raise PermissionError(event)

    sys.addaudithook(hook)
    return guard
