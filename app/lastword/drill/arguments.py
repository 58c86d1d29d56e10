"""Makes up arguments that fit a tool's JSON Schema, as far as the common keywords go."""

import math
from typing import Any

from lastword.drill.orders import BadRequest

# A schema may refer to itself, or ask for a billion items.
MAX_DEPTH = 16
MAX_VALUES = 2000
MAX_LENGTH = 1000
FORMATS = {
    "date": "2026-01-01",
    "date-time": "2026-01-01T00:00:00Z",
    "email": "drill@example.com",
    "time": "00:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def example_arguments(schema: Any) -> dict[str, Any]:
    try:
        value = _Example(schema).of(schema, depth=0)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadRequest(f"the first tool's parameters are not a JSON Schema: {error!r}") from None
    return value if isinstance(value, dict) else {}


class _Example:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._budget = MAX_VALUES

    def of(self, schema: Any, depth: int) -> Any:
        self._budget -= 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self._budget < 0:
            return None
        if "$ref" in schema:
            return self.of(self._resolve(schema["$ref"]), depth + 1)
        if "const" in schema:
            return schema["const"]
        if schema.get("default") is not None:
            return schema["default"]
        if values := schema.get("enum") or schema.get("examples"):
            return values[0]
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self.of(options[0], depth + 1)
        return self._of_type(schema, depth)

    def _of_type(self, schema: dict[str, Any], depth: int) -> Any:
        kind = schema.get("type", "object" if "properties" in schema else "string")
        # Gemini spells types in capitals, and some of its limits as strings.
        match (kind[0] if isinstance(kind, list) else kind).lower():
            case "object":
                return {
                    name: self.of(inner, depth + 1)
                    for name, inner in schema.get("properties", {}).items()
                    if self._budget > 0 and (depth == 0 or name in schema.get("required", ()))
                }
            case "array":
                count = min(int(schema.get("minItems", 1)), MAX_LENGTH)
                items = schema.get("items", {})
                return [self.of(items, depth + 1) for _ in range(count) if self._budget > 0]
            case "integer":
                return math.ceil(_number(schema))
            case "number":
                return _number(schema)
            case "boolean":
                return True
            case "null":
                return None
            case _:
                return _string(schema)

    def _resolve(self, reference: str) -> Any:
        target = self._root
        for name in reference.split("/")[1:]:
            target = target[name]
        return target


def _number(schema: dict[str, Any]) -> float:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    candidates: list[float] = [1, low + 1, high - 1, (low + high) / 2]
    return next((value for value in candidates if low < value < high), low)


def _string(schema: dict[str, Any]) -> str:
    text = FORMATS.get(schema.get("format", ""), "example")
    shortest = min(int(schema.get("minLength", 0)), MAX_LENGTH)
    return text.ljust(shortest, "x")[: int(schema.get("maxLength", MAX_LENGTH))]
