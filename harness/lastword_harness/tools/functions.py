"""A tool from a typed function: its signature and docstring give the schema."""

import functools
import inspect
import json
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, overload

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from lastword_harness.errors import HarnessError, NotRunError
from lastword_harness.support.calling import call
from lastword_harness.tools.base import ApprovalRule, Tool, ToolContext, TurnContext
from lastword_harness.tools.results import giving_output, invalid_input

Function = Callable[..., Any]


@overload
def tool(
    function: Function,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: ApprovalRule = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: ApprovalRule = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: ApprovalRule = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> Tool | Callable[[Function], Tool]:
    """Also a decorator. A `ToolContext` or `TurnContext` is filled in, unseen by the model."""

    def make(function: Function) -> Tool:
        written, bound = _unwrap(function)
        title = getattr(written, "__name__", "") if name is None else name
        if name is None and title in ("<lambda>", "__call__", ""):
            raise HarnessError("this function has no name of its own: use tool(function, name=…)")
        doc = docstring_parser.parse(inspect.getdoc(written) or "")
        try:
            arguments = _Arguments(_parameters(function, written, bound), doc)
            schema = arguments.schema()
        except (pydantic.PydanticUserError, NameError, TypeError, ValueError) as error:
            raise HarnessError(f"{title} can't be a tool: {_first_sentence(error)}") from error

        run = giving_output(function, arguments.convert)

        async def execute(given: dict[str, Any], context: ToolContext) -> Any:
            return await call(run, given, context)

        return Tool(
            title,
            schema,
            execute,
            description=(doc.description or "").strip() if description is None else description,
            needs_approval=needs_approval,
            timeout=timeout,
            read_only=read_only,
        )

    return make if function is None else make(function)


class _Arguments:
    """Between the model's JSON and the function's parameters."""

    def __init__(self, parameters: list[Parameter], doc: docstring_parser.Docstring) -> None:
        self._parameters = parameters
        self._notes = {note.arg_name: note.description for note in doc.params}
        fields = {f"p_{p.name}": _field(p) for p in parameters if not _context_in(p.annotation)}
        config = pydantic.ConfigDict(extra="forbid")
        self._model = pydantic.create_model("Arguments", __config__=config, **fields)

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_PlainSchema)
        del schema["title"]
        for name, property in schema["properties"].items():
            if note := self._notes.get(name):
                property.setdefault("description", note)
        return schema

    def convert(
        self, given: dict[str, Any], context: ToolContext
    ) -> tuple[list[Any], dict[str, Any]]:
        try:
            # As JSON, so that a strict model still takes a date in a string.
            values = self._model.model_validate_json(json.dumps(given))
        except pydantic.ValidationError as error:
            problems = (
                f"{'.'.join(map(str, ['$', *e['loc']]))}: {e['msg']}" for e in error.errors()
            )
            raise NotRunError(invalid_input(problems)) from None

        def value_of(p: Parameter) -> Any:
            if kind := _context_in(p.annotation):
                return (
                    context
                    if kind is ToolContext
                    else TurnContext(context.session_id, context.data)
                )
            has_own_default = p.default is not p.empty and not isinstance(p.default, FieldInfo)
            if has_own_default and p.name not in given:
                return p.default  # the very object, where pydantic's would be a copy
            return getattr(values, f"p_{p.name}")

        args = [value_of(p) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        named = (p for p in self._parameters if p.kind is not p.POSITIONAL_ONLY)
        return args, {p.name: value_of(p) for p in named}


def _field(parameter: Parameter) -> Any:
    # By alias, as pydantic keeps names such as `schema` and `_id` for itself.
    kind: Any = Annotated[parameter.annotation, pydantic.Field(alias=parameter.name)]
    return kind if parameter.default is parameter.empty else (kind, parameter.default)


class _PlainSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would repeat the name, and cost tokens

    def default_schema(self, schema: Any) -> dict[str, Any]:
        made = super().default_schema(schema)
        try:
            json.dumps(made.get("default"), allow_nan=False)
        except ValueError:  # JSON has no infinity
            del made["default"]
        return made


def _unwrap(function: Any) -> tuple[Any, set[str]]:
    """The function as it was written, and the parameters that a partial has settled."""
    if not callable(function) or inspect.isclass(function):
        what = f"the class {function.__name__}" if callable(function) else type(function).__name__
        raise HarnessError(f"a tool is made from a function, not from {what}")
    bound: set[str] = set()
    while isinstance(function := _undecorated(function), functools.partial):
        bound |= function.keywords.keys()
        function = function.func
    return function if inspect.isroutine(function) else function.__call__, bound


def _undecorated(function: Any) -> Any:
    return inspect.unwrap(function, stop=lambda f: isinstance(f, functools.partial))


def _parameters(function: Function, written: Any, bound: set[str]) -> list[Parameter]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("it yields, and a tool returns one result")
    found = []
    for p in inspect.signature(function).parameters.values():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            raise TypeError(f"{p} has no schema, so name each parameter")
        if p.name not in bound:
            found.append(p.replace(annotation=_resolved(p, written)))
    return found


def _resolved(parameter: Parameter, written: Any) -> Any:
    """One at a time: the return type, which we don't need, may exist only for a type checker."""
    if parameter.annotation is parameter.empty:
        return Any

    def holder() -> None: ...

    holder.__annotations__ = {"it": parameter.annotation}
    names = getattr(written, "__globals__", {})
    return typing.get_type_hints(holder, names, include_extras=True)["it"]


def _context_in(annotation: Any) -> type | None:
    if typing.get_origin(annotation) is Annotated:
        return _context_in(typing.get_args(annotation)[0])
    return next(
        (kind for kind in (ToolContext, TurnContext) if annotation in (kind, kind | None)), None
    )


def _first_sentence(error: Exception) -> str:
    return str(error).split("\n")[0].split(". ")[0]
