"""What Lastword reads in a generation request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from lastword_auditor.values import UNDECODABLE, objects_in, parse

F = TypeVar("F", bound=msgspec.Struct)
_JSON_FORMATS = frozenset({"json_object", "json_schema", "application/json", "APPLICATION_JSON"})
_FEW = 8
_FILLED = re.compile(rb"\s*(?:\[\s*)?\{")


class RequestInfo(msgspec.Struct, frozen=True, gc=False):
    """What the request asks for. `Endpoint.read_request` fills it in, and None is "not known"."""

    model: str | None
    streamed: bool
    choices: int | None = None
    token_limit: int | None = None
    offers_tools: bool = False
    resumes: bool | None = None  # it asks for a stream from some event on
    is_form_known: bool = False  # `streamed` is what the client meant, and no guess of ours
    is_foreign: bool = False  # it is in none of our dialects, though its path looks so
    asks_for_audio: bool = False
    asks_for_json: bool = False
    continues: bool = False  # from a checkpoint of an earlier reply
    asks_nothing: bool = False  # it only has a server warm up, or load or unload its model
    is_repeatable: bool = False  # by a temperature of 0, or a seed
    in_background: bool = False  # the provider keeps the generation, whoever is listening
    is_unstored: bool = False  # it says that its reply is not to be kept
    on_socket: bool = False
    names_effects: bool = False  # outside its tools. `Dialect.replay_limits` reads those too


UNKNOWN_REQUEST = RequestInfo(None, False)


@dataclass(frozen=True, slots=True)
class ReplayLimits:
    """What keeps a request from being sent again, or sent elsewhere."""

    has_effects: bool = False  # sending it twice would do something twice
    needs_state: bool = False  # it refers to something that only this provider holds


class RequestFields(msgspec.Struct, gc=False):
    """Each field is `Any` or `Raw`, so that no value makes the others unreadable."""

    model: Any = None
    stream: Any = None
    n: Any = None
    max_tokens: Any = None
    max_completion_tokens: Any = None
    max_output_tokens: Any = None
    tool_choice: Any = None
    modalities: Any = None
    response_format: Any = None
    text: Any = None
    output_config: Any = None
    output_format: Any = None
    temperature: Any = None
    seed: Any = None
    random_seed: Any = None
    background: Any = None
    store: Any = None
    generate: Any = None
    conversation: Any = None
    container: Any = None
    mcp_servers: Any = None
    tools: msgspec.Raw = msgspec.Raw()  # schemas are large, and are not parsed
    functions: msgspec.Raw = msgspec.Raw()


def request_fields(body: bytes, shape: type[F]) -> F | None:
    """A body that makes no sense is still relayed: refusing it is the provider's job."""
    try:
        return msgspec.json.decode(body, type=shape)
    except UNDECODABLE:
        plain = parse(body)
    if not isinstance(plain, dict):
        return None
    fields = shape()
    for field in msgspec.structs.fields(fields):
        value = plain.get(field.encode_name)
        if field.type is msgspec.Raw:
            value = msgspec.Raw(b"[{}]" if value else b"")
        setattr(fields, field.name, value)
    return fields


def has_objects(value: msgspec.Raw) -> bool:
    return _FILLED.match(value) is not None


def names_json(*formats: Any) -> bool:
    """Whether a format, or its type or media type, is JSON in any provider's spelling."""
    for form in formats:
        if isinstance(form, dict):
            form = form.get("mime_type") or form.get("mimeType") or form.get("type")
        if isinstance(form, str) and form in _JSON_FORMATS:
            return True
    return False


def repeats(temperature: Any, seed: Any) -> bool:
    """Some servers take a negative seed for a random one."""
    return (temperature == 0 and temperature is not False) or (type(seed) is int and seed >= 0)


def repeats_by(settings: Any) -> bool:
    return isinstance(settings, dict) and repeats(settings.get("temperature"), settings.get("seed"))


def first_few(value: Any) -> list[Any]:
    """Of a field that takes one thing or a list of them."""
    return value[:_FEW] if isinstance(value, list) else [value]


def count_of(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def without_model(request: Mapping[str, Any]) -> dict[str, Any]:
    """Some servers read keys in any letter case."""
    return {key: value for key, value in request.items() if key.casefold() != "model"}


def tools_of(request: Mapping[str, Any]) -> list[dict[str, Any]]:
    return objects_in(request.get("tools"))
