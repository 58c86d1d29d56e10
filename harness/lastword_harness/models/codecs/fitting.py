"""A request's tools, as its model takes them. This is the same in every dialect."""

import hashlib
from dataclasses import replace

from lastword_harness.content.messages import Part, SessionMessage, parts_of
from lastword_harness.models.base import ModelRequest, PromptBlock
from lastword_harness.models.codecs.schemas import plain_schema
from lastword_harness.models.profile import Profile

LONGEST_NAME = 64
_UNFORCED = (None, "auto", "none")


def fitted(request: ModelRequest, profile: Profile) -> tuple[ModelRequest, dict[str, str]]:
    """Also the tools' own names, by the names that they are sent under where those differ."""
    names: dict[str, str] = {}
    if profile["names_begin_with_letter"]:
        request, names = _renamed(request)
    if profile["plain_schemas"]:
        tools = [replace(t, input_schema=plain_schema(t.input_schema)) for t in request.tools]
        request = replace(request, tools=tools)
    options = request.options
    if request.tools and (choice := options.tool_choice) not in _UNFORCED:
        if profile["forces_tools"] == "without_thinking":
            request = replace(request, options=replace(options, thinking=False))
        elif profile["forces_tools"] == "never":
            which = "one of the tools" if choice == "required" else f"the tool {choice}"
            system = [*request.system, PromptBlock(f"In this reply you must call {which}.")]
            request = replace(request, system=system, options=replace(options, tool_choice="auto"))
    return request, names


def _renamed(request: ModelRequest) -> tuple[ModelRequest, dict[str, str]]:
    declared = {tool.name for tool in request.tools}

    def sent(name: str) -> str:
        if name[:1].isalpha() or name.startswith("_"):
            return name
        if len(name) < LONGEST_NAME and f"_{name}" not in declared:
            return f"_{name}"
        mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
        return f"_{name[: LONGEST_NAME - 10]}_{mark}"

    def renamed(part: Part) -> Part:
        if part["type"] == "tool_use" or part["type"] == "tool_result":
            part = part.copy()
            part["name"] = sent(part["name"])
        return part

    messages: list[SessionMessage] = [
        {**message, "content": list(map(renamed, parts_of(message)))}
        for message in request.messages
    ]
    choice = request.options.tool_choice
    return replace(
        request,
        messages=messages,
        tools=[replace(tool, name=sent(tool.name)) for tool in request.tools],
        options=replace(request.options, tool_choice=choice and sent(choice)),
    ), {sent(name): name for name in declared if sent(name) != name}
