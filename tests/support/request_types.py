"""`check_request(dialect, body)` raises unless the official SDK's request type allows the body.

Pydantic can't do this for OpenAI's and Anthropic's `TypedDict`s: it drops unknown keys, and checks
an `Iterable` only when somebody iterates. So they are walked here.
"""

import json
import warnings
from collections import abc
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import pydantic
from anthropic.types import message_create_params as messages
from google.genai import types as google
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from pydantic.alias_generators import to_camel
from typing_extensions import get_type_hints, is_typeddict

_TYPES = {
    "openai-chat": chat.CompletionCreateParams,
    "openai-responses": responses.ResponseCreateParams,
    "anthropic-messages": messages.MessageCreateParams,
}


class BadRequestError(AssertionError):
    pass


class GenerateContentRequest(pydantic.BaseModel, extra="forbid", alias_generator=to_camel):
    """Google's SDK has a type for each field of the body, and none for the whole."""

    contents: list[google.Content]
    system_instruction: google.Content | None = None
    tools: list[google.Tool] | None = None
    tool_config: google.ToolConfig | None = None
    generation_config: google.GenerationConfig | None = None
    safety_settings: list[google.SafetySetting] | None = None


def check_request(dialect, body):
    if dialect != "gemini":
        if problem := _problem(body, _TYPES[dialect], "body"):
            raise BadRequestError(problem)
        return
    try:
        with warnings.catch_warnings(action="error"):  # an unknown enum value only warns
            request = GenerateContentRequest.model_validate_json(json.dumps(body))
    except (pydantic.ValidationError, UserWarning) as error:
        raise BadRequestError(str(error)) from None
    if not {content.role for content in request.contents} <= {"user", "model"}:
        raise BadRequestError("a role must be user or model")  # the SDK says so only in prose


def _problem(value, kind, path):
    origin, args = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return None
    if origin in (Required, NotRequired, Annotated):
        return _problem(value, args[0], path)
    if origin in (Union, UnionType):
        problems = [_problem(value, arg, path) for arg in args]
        return max(problems, key=lambda p: p.split(" ")[0].count(".")) if all(problems) else None
    if is_typeddict(kind):
        return _object_problem(value, kind, path)
    if origin is Literal:
        fits = any(value == arg and type(value) is type(arg) for arg in args)
    elif origin in (dict, abc.Mapping):
        if fits := isinstance(value, dict):
            return _first(_problem(item, args[1], f"{path}.{key}") for key, item in value.items())
    elif origin in (list, abc.Iterable, abc.Sequence) or "SequenceNotStr" in str(origin):
        if fits := isinstance(value, list):
            return _first(_problem(item, args[0], f"{path}.{at}") for at, item in enumerate(value))
    else:
        fits = type(value) in {float: (float, int), None: (NoneType,)}.get(kind, (kind,))
    return None if fits else f"{path} can't be {value!r:.80}"


def _object_problem(value, kind, path):
    if not isinstance(value, dict):
        return f"{path} must be an object"
    fields = _fields(kind)
    if missing := [k for k, t in fields.items() if get_origin(t) is Required and k not in value]:
        return f"{path} lacks {missing}"
    if unknown := sorted(value.keys() - fields.keys()):
        return f"{path} has unknown keys {unknown}"
    return _first(_problem(item, fields[key], f"{path}.{key}") for key, item in value.items())


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _first(problems):
    return next(filter(None, problems), None)
