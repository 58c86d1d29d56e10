"""A tool's schema, in the forms that every provider takes.

It allows all that the original does. A call is still checked against the original.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from lastword_harness.models.codecs.fragments import Json, mapping, mappings, string

MAX_DEPTH = 100  # what lies deeper is sent as it is
MAX_HINTS = 20  # alternatives that a description lists
MAX_MOVED = 20  # targets of `$ref` that are copied. A reference to a further one allows anything
_ALTERNATIVES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = frozenset({*_ALTERNATIVES, "allOf", "not", "enum", "const", "$ref"})
_HOLDS_BY_NAME = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
)
_HOLDS = frozenset(
    {*_ALTERNATIVES, "allOf", "not", "if", "then", "else", "additionalProperties"}
    | {"items", "prefixItems", "additionalItems", "contains"}
)


def plain_schema(schema: Mapping[str, Any]) -> Json:
    plain: Json = _rewritten(dict(schema), _with_items)
    if plain.keys() & _NOT_AT_THE_TOP:
        plain = _Flattening(plain).whole()
    plain = _with_targets(plain, dict(schema))
    return {"type": "object", **plain, "properties": plain.get("properties", {})}


def _rewritten(schema: Any, change: Callable[[Json], None], depth: int = MAX_DEPTH) -> Any:
    """A copy, in which `change` has had each schema, the innermost first."""
    if depth and isinstance(schema, list):
        return [_rewritten(each, change, depth - 1) for each in schema]
    if not (depth and isinstance(schema, dict)):
        return schema
    new = dict(schema)
    for key, value in schema.items():
        if key in _HOLDS:
            new[key] = _rewritten(value, change, depth - 1)
        elif key in _HOLDS_BY_NAME and isinstance(value, dict):
            new[key] = {name: _rewritten(each, change, depth - 1) for name, each in value.items()}
    change(new)
    return new


def _with_items(new: Json) -> None:
    """OpenAI refuses an array whose `items` is not an object, as with any tuple."""
    kinds = new["type"] if isinstance(new.get("type"), list) else [new.get("type")]
    if "array" in kinds and not isinstance(new.get("items"), dict):
        if isinstance(new.get("items"), list):  # an older draft's tuple
            new["prefixItems"], new["items"] = new["items"], new.pop("additionalItems", {})
        if new.get("items") is False:
            new.setdefault("maxItems", len(mappings(new.get("prefixItems"))))
        new["items"] = mapping(new.get("items"))


def _with_targets(plain: Json, original: Json) -> Json:
    """Zod writes a part that it uses twice as a `$ref` to the first use, which may have moved."""
    keys: dict[str, str] = {}  # in `$defs`, by the old reference
    unwritten: list[str] = []

    def repoint(schema: Json) -> None:
        reference = string(schema.get("$ref"))
        if _target(plain, reference) is None and _target(original, reference) is not None:
            if reference not in keys and len(keys) < MAX_MOVED:
                keys[reference] = f"_moved{len(keys)}"
                unwritten.append(reference)
            del schema["$ref"]
            if reference in keys:
                schema["$ref"] = f"#/$defs/{keys[reference]}"

    whole: Json = _rewritten(plain, repoint)
    moved = {
        keys[reference]: _rewritten(_rewritten(_target(original, reference), _with_items), repoint)
        for reference in unwritten  # which grows meanwhile
    }
    return whole | {"$defs": mapping(whole.get("$defs")) | moved} if moved else whole


def _target(root: Json, reference: str) -> Any:
    if not reference.startswith("#/"):
        return None
    found: Any = root
    for step in unquote(reference).split("/", MAX_DEPTH)[1:]:
        if isinstance(found, list) and re.fullmatch("[0-9]{1,9}", step):
            found = found[int(step)] if int(step) < len(found) else None
        else:
            found = mapping(found).get(step.replace("~1", "/").replace("~0", "~"))
    return found


class _Flattening:
    """OpenAI and Anthropic take only a plain object at the top, so its branches are merged."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._followed: set[str] = set()
        self._variants: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # of each property
        self._hints: list[str] = []

    def whole(self) -> Json:
        required = self._gather(self._root, MAX_DEPTH)
        flat = {key: value for key, value in self._root.items() if key not in _NOT_AT_THE_TOP}
        own = mapping(self._root.get("properties"))
        flat["properties"] = {
            name: own.get(name) or _any_of(list(variants.values()))
            for name, variants in self._variants.items()
        }
        if required:
            flat["required"] = required
        if self._hints:
            flat["description"] = " ".join([string(flat.get("description")), *self._hints]).strip()
        return flat

    def _gather(self, schema: Json, depth: int) -> list[str]:
        """Notes its properties, and gives those that it always requires."""
        if not (schema and depth):
            return []
        for name, variant in mapping(schema.get("properties")).items():
            self._variants[name][json.dumps(variant, default=dict)] = variant
        listed = schema.get("required")
        required = list(filter(string, listed)) if isinstance(listed, list) else []
        for part in (self._follow(string(schema.get("$ref"))), *mappings(schema.get("allOf"))):
            required += self._gather(part, depth - 1)
        for key in _ALTERNATIVES:
            if each := [self._gather(branch, depth - 1) for branch in mappings(schema.get(key))]:
                common = set(each[0]).intersection(*each)
                required += [name for name in each[0] if name in common]
                self._hint([[name for name in names if name not in common] for names in each])
        return list(dict.fromkeys(required))

    def _hint(self, groups: list[list[str]]) -> None:
        if all(groups) and len(groups) <= MAX_HINTS and len(self._hints) < MAX_HINTS:
            self._hints.append(f"Give {', or '.join(' and '.join(names) for names in groups)}.")

    def _follow(self, reference: str) -> Json:
        """Each is followed once, so that a cycle ends and nothing multiplies."""
        if reference in self._followed:
            return {}
        self._followed.add(reference)
        return mapping(_target(self._root, reference))


def _any_of(variants: list[Any]) -> Any:
    return variants[0] if len(variants) == 1 else {"anyOf": variants}
