"""Large JSON is read in steps as `json` reads it, cut down to its settings, and written anew."""

import gc
import json
import sys
from contextlib import ExitStack
from random import Random

import pytest

from lastword.api.bodies import few_full_collections
from lastword.chat.store import tables as session_tables
from lastword.net.bodies import long_json
from lastword.net.bodies.fields import MAX_FIELDS, ROOM_BYTES, pruned, read_fields, write_fields
from lastword.net.bodies.long_json import STEP_BYTES, JsonSpan, TooManyKeysError, load
from lastword.net.bodies.outline import outline_of
from lastword.net.errors import LimitError
from lastword.runtime.auth.models import further_models
from lastword_auditor.wire import DIALECTS

SIGNS = ['"', "\\", "\n", "é", "€", "😀", "\ud83d", "\ude00", "a", "u", "word ", "NaN", "-Infinity"]
INFINITIES = [float("inf"), float("-inf")]
SPACE = b" " * (5 << 20)  # which makes any text long
MANY = [[]] * 60_000


def made_up(random, depth=0):
    match random.randrange(5 if depth < 3 else 3):
        case 0:
            return random.choice([None, True, False, 0, -12, 1.5, -2e-7, 10**30, *INFINITIES])
        case 1 | 2:
            return "".join(random.choices(SIGNS, k=random.choice([0, 3, 600])))
        case 3:
            return [made_up(random, depth + 1) for _ in range(random.randrange(4))]
    return {str(made_up(random, 3)): made_up(random, depth + 1) for _ in range(random.randrange(4))}


def verdict(read, text):
    try:
        return read(text)
    except ValueError:
        return "refused"


def parse(text):
    return json.loads(text.decode(errors="surrogatepass"))


@pytest.mark.parametrize("seed", range(10))
def test_it_reads_and_refuses_what_json_does(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(long_json, "STEP_BYTES", 32 + seed)
    for _ in range(30):
        written = json.dumps([made_up(random)], ensure_ascii=seed % 2, indent=seed % 3 or None)
        text = written.encode(errors="surrogatepass")
        for mutate in (False, True, True):
            if mutate:
                at = random.choice([random.randrange(len(text)), len(text) - 1])
                text = text[:at] + bytes(random.sample(b'"\\,:[]{}0.e \n\xe2', 1)) + text[at + 1 :]
            assert verdict(lambda t: JsonSpan.of(t).value(parse), text) == verdict(parse, text)
            is_refused = verdict(long_json.parse_leniently, text) == "refused"
            assert (verdict(JsonSpan.of, text) == "refused") == is_refused


@pytest.mark.parametrize(
    "text",
    [
        *(b"", b"[1,]", b"[01]", b"[1.]", b"[}", b'{"a" 1}', b"{1:1}", b'"a', b"[]]", b"tru"),
        *(b'"\\x"', b'"\\u12"', b'"\\NaN"', b'"\n"', b"[1 2]", b"[1NaN]", b"[-NaN]", b"{NaN:1}"),
    ],
)
def test_what_is_not_built_is_checked_too(text):
    with pytest.raises(ValueError, match=r"malformed|truncated|invalid escape"):
        JsonSpan.of(text)


def test_full_collections_are_rare_until_the_last_large_body_is_done():
    usual, first, second = gc.get_threshold(), few_full_collections(), few_full_collections()
    with ExitStack() as outlasting:
        with first:
            outlasting.enter_context(second)
        assert gc.get_threshold()[2] > usual[2]
    assert gc.get_threshold() == usual


def test_an_object_has_a_limit():
    full = {str(n): "a" * 2000 for n in range(100)}
    assert load(json.dumps([full]).encode() + SPACE, max_keys=100) == [full]
    with pytest.raises(TooManyKeysError):
        load(json.dumps([full | {"more": 1}]).encode() + SPACE, max_keys=100)


@pytest.mark.parametrize(("limit", "most"), [("DEPTH", 3), ("BYTES", 4 * len(SPACE))])
def test_what_would_take_too_long_is_refused_but_read_from_the_store(monkeypatch, limit, most):
    monkeypatch.setattr(long_json, f"MAX_SPLIT_{limit}", most)
    text = b"[" * 5 + SPACE + b"]" * 5
    with pytest.raises(RecursionError, match="nested over"):
        load(text)
    assert session_tables.load(text.decode()) == json.loads(text)


def test_only_white_space_between_values_has_a_limit(monkeypatch):
    monkeypatch.setattr(long_json, "MAX_SPACE_BYTES", len(SPACE))
    within = b'["\\\\", "\\"%b", "%b"%b]' % (SPACE, SPACE, SPACE[2:])
    assert load(within) == json.loads(within)
    with pytest.raises(LimitError, match="space between values"):
        read_fields(within + b"\n")


def test_no_parser_gets_more_than_a_step():
    sizes, given = [], {"text": "é\n" * 300_000, "lists": [MANY, MANY], "ids": list(range(99_000))}

    def noting(text):
        sizes.append(len(text))
        return json.loads(text)

    assert load(json.dumps(given).encode(), parse=noting) == given
    assert max(sizes) <= STEP_BYTES + 2 and len(sizes) < 50


def lines_run_by(work, *arguments):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        return work(*arguments), count
    finally:
        sys.settrace(usual)


@pytest.mark.parametrize(
    "item", [b"0", b"[]", b"NaN", b'"\\ud83d"', b"[" * 50 + b"]" * 50], ids=len
)
def test_finding_the_settings_takes_no_python_for_each_value(item):
    def work(values):
        items = b",".join([item] * (values // max(1, item.count(b"["))))
        text, lines = lines_run_by(pruned, b'{"input": [%b], "model": "m"}' % items)
        assert json.loads(text)["model"] == "m"
        return lines

    assert work(1_000_000) - work(300_000) < 5000


def test_a_pruned_request_keeps_its_settings_and_the_type_of_each_tool():
    schema = {"properties": {f"p{n}": {"type": "string"} for n in range(40)}}
    tools = [{"name": "t", "parameters": schema, "type": "function"}] * 1000
    tools.append({"allowed_tools": ["a"] * 5000, "type": "mcp"})
    settings = {"model": "m", "stream": True, "tool_choice": {"type": "none"}}
    text = pruned(json.dumps({"input": MANY, "tools": tools, **settings}).encode())
    kept = json.loads(text)
    assert (len(text) <= ROOM_BYTES, settings.items() <= kept.items()) == (True, True)
    assert [tool["type"] for tool in kept["tools"]] == [tool["type"] for tool in tools]


def test_a_batch_that_was_cut_is_not_counted():
    text = outline_of(json.dumps({"model": "m", "prompt": ["words"] * 101_000}).encode())
    asked = DIALECTS["openai-completions"].read_request(text)
    assert (asked.model, asked.choices) == ("m", None)


@pytest.mark.parametrize("text", [b"[]", b'{"model": "m", "a": [/*]*/]}', b'{"model": "m"} x'])
def test_what_is_no_object_has_no_settings_and_no_fields(text):
    assert (pruned(text), read_fields(text + SPACE)) == (b"null", None)


def test_a_long_body_is_written_with_each_field_once_and_in_utf_8():
    body = b'{"a": 1, "\\u0061": [2, "%b\xe2"], "b": 1.50}' % ("é".encode() * (3 << 20))
    written = write_fields({"model": "m", **read_fields(body)})
    assert written.decode() == f'{{"model":"m","a":[2, "{"é" * (3 << 20)}\ufffd"],"b":1.50}}'


@pytest.mark.parametrize("odd", [b"NaN", b"-Infinity", b'"\\ud83d"', b'{"\\udc00\xff": "NaN"}'])
def test_what_providers_take_and_msgspec_does_not_is_read_and_written_as_it_is(odd):
    body = b'{"\\ud83d NaN":%b,"model":"NaN\\ud83d\\ude00","input":[%b0]}' % (odd, b"0," * 101_000)
    assert DIALECTS["openai-responses"].read_request(outline_of(body)).model == "NaN😀"
    written = write_fields(read_fields(body)).decode()
    assert written == body.decode(errors="replace")


@pytest.mark.parametrize("between", [0, 3 * STEP_BYTES], ids=["near", "far"])
@pytest.mark.parametrize(
    "text",
    [
        '{"tools": [{"model": "large", "x": "%s", "model": "m"}]}',
        '{"tools": [{"model": "m", "x": "%s", "mod\\u0065l": "large"}]}',
        '{"extra": {"tools": [{"model": "large", "\\ud83d": NaN}], "x": "%s", "tools": []}}',
        '{"tools": [{"model": %s "large", "model": "m"}]}',
    ],
)
def test_a_repeated_key_hides_no_model_in_a_long_body(text, between):
    assert "large" in further_models(read_fields((text % (" " * between)).encode() + SPACE))


def test_a_repeated_field_that_is_not_checked_is_not_sent_either():
    fields = read_fields(b'{"tools": [{"model": "large"}], "tool\\u0073": []}' + SPACE)
    assert (list(further_models(fields)), write_fields(fields)) == ([], b'{"tools":[]}')


def test_a_long_body_has_few_fields():
    with pytest.raises(LimitError, match=f"more than {MAX_FIELDS} fields"):
        read_fields(json.dumps(dict.fromkeys(range(101_000))).encode())
