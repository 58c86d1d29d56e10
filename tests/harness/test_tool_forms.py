"""Tools' schemas and names, as providers take them."""

import copy

import pytest
from jsonschema import Draft202012Validator

from lastword_harness import Agent, HttpModel, Tool, events, tool
from lastword_harness.models.base import ToolSpec
from lastword_harness.models.codecs.schemas import plain_schema
from tests.harness.replies import ALL, GEMINI, sse
from tests.harness.requests import body_of, encode, tool_round, user, values
from tests.harness.turns import of, play
from tests.support.upstream import Reply, Upstream

INT, TEXT = {"type": "integer"}, {"type": "string"}


def having(*required, **properties):
    return {"type": "object", "properties": properties} | (
        {"required": list(required)} if required else {}
    )


def place(at: tuple[int, int], path: list[tuple[int, str]] | None = None) -> str:
    return "ok"


EITHER = having(id=INT, slug=TEXT) | {"oneOf": [{"required": ["id"]}, {"required": ["slug"]}]}
DEFS = {"$defs": {"a": having("kind", "n", kind={"const": "a"}, n=INT)}}
MOVED = {"$ref": "#/$defs/_moved0"}
# The original, what is sent, and an input that both allow.
SCHEMAS = {
    "no properties": ({}, having(), {}),
    "no items": (
        having(items={"type": ["array", "null"]}),
        having(items={"type": ["array", "null"], "items": {}}),
        {"items": [1]},
    ),
    "an older tuple": (
        having(a={"type": "array", "items": [INT, TEXT], "additionalItems": False}),
        having(a={"type": "array", "prefixItems": [INT, TEXT], "items": {}, "maxItems": 2}),
        {"a": [1, "b"]},
    ),
    "a default that looks like a schema": (
        having(a={"default": {"type": "array"}}),
        having(a={"default": {"type": "array"}}),
        {},
    ),
    "one or the other": (
        EITHER,
        having(id=INT, slug=TEXT) | {"description": "Give id, or slug."},
        {"slug": "a"},
    ),
    "variants": (
        DEFS | {"anyOf": [{"$ref": "#/$defs/a"}, having("kind", kind={"const": "b"})]},
        DEFS | having("kind", kind={"anyOf": [{"const": "a"}, {"const": "b"}]}, n=INT),
        {"kind": "b"},
    ),
    "all of": (
        {"allOf": [having("a", a=INT), having("b", b=TEXT)], "not": {"required": ["c"]}},
        having("a", "b", a=INT, b=TEXT),
        {"a": 1, "b": "c"},
    ),
    "a reference into a branch": (
        {"anyOf": [having(a=having(n=INT)), having(b={"$ref": "#/anyOf/0/properties/a"})]},
        having(a=having(n=INT), b=MOVED) | {"$defs": {"_moved0": having(n=INT)}},
        {"b": {"n": 1}},
    ),
    "a reference into a tuple": (
        having(a={"type": "array", "items": [INT, {"$ref": "#/properties/a/items/0"}]}),
        having(a={"type": "array", "prefixItems": [INT, MOVED], "items": {}})
        | {"$defs": {"_moved0": INT}},
        {"a": [1, 2]},
    ),
    "a branch that holds itself": (
        {"oneOf": [having(a={"$ref": "#/oneOf/0"})]},
        having(a=MOVED) | {"$defs": {"_moved0": having(a=MOVED)}},
        {"a": {"a": {}}},
    ),
    "a cycle": (
        {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}] * 9}}},
        having() | {"$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}] * 9}}},
        {},
    ),
}


@pytest.mark.parametrize(("schema", "sent", "given"), SCHEMAS.values(), ids=SCHEMAS)
def test_a_schema_becomes_a_plain_object(schema, sent, given):
    before = copy.deepcopy(schema)
    assert (plain_schema(schema), schema) == (sent, before)
    Draft202012Validator.check_schema(sent)
    Draft202012Validator(sent).validate(given)


@pytest.mark.parametrize("junk", [None, 7, "a", [], [7, None, {"required": [[]]}], {"a": []}])
def test_a_pages_schema_can_be_anything(junk):
    for key in ("properties", "anyOf", "allOf", "$ref", "required", "items", "type", "description"):
        assert "oneOf" not in plain_schema({"oneOf": [{key: junk}], key: junk})


@pytest.mark.parametrize("dialect", ALL)
def test_every_dialect_gets_it_unless_the_profile_says_otherwise(dialect):
    tools = [tool(place).spec, ToolSpec("find", "", EITHER)]
    body = body_of(dialect, [user()], tools=tools)
    assert (len(values(body, "prefixItems")), values(body, "items").count({})) == (2, 2)
    assert not values(body, "oneOf")
    assert values(
        body_of(dialect, [user()], tools=tools, profile={"plain_schemas": False}), "oneOf"
    )


def test_geminis_names_begin_with_a_letter_and_stay_distinct():
    names = ["3d", "_3d", "-a", "9" * 64, "9" * 63 + "8"]
    tools = [ToolSpec(name, "", {}) for name in names]
    messages = [user(), *tool_round("a", name="-a")]
    wire = encode(GEMINI, messages, model="gemini-3-flash", tools=tools, tool_choice="-a")
    sent = values(wire.body["tools"], "name")
    assert all(name[0] == "_" and len(name) <= 64 for name in sent)
    assert [wire.tool_names.get(name, name) for name in sent] == names
    assert values(wire.body["contents"], "name") == ["_-a", "_-a"]
    assert values(wire.body, "allowedFunctionNames") == [["_-a"]]


async def test_a_call_has_its_own_name_and_is_checked_against_the_original_schema():
    def says(*parts):
        return Reply(
            [sse([{"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}])]
        )

    inputs = [{"id": 1, "slug": "a"}, {"id": 1}]
    with Upstream() as up:
        calls = ({"functionCall": {"name": "_3d", "args": given}} for given in inputs)
        up.script(says(*calls), says({"text": "Done"}))
        model = HttpModel("gemini-3-flash", base_url=up.url, dialect=GEMINI)
        async with Agent(model, tools=[Tool("3d", EITHER, lambda given, context: "ok")]) as agent:
            seen, _ = await play(agent)
    results = [(r.name, r.output[:13]) for r in of(seen, events.ToolResult)]
    assert results == [("3d", "Invalid input"), ("3d", "ok")]
