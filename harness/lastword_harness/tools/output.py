"""A typed result.

The model gives it by calling one more tool, which every dialect can do beside its other tools, and
with thinking on.
"""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import msgspec
import pydantic

from lastword_harness.errors import HarnessError, ToolError
from lastword_harness.limits import Limits
from lastword_harness.models.base import PromptBlock
from lastword_harness.support.calling import call
from lastword_harness.support.large_json import excess, values_in
from lastword_harness.tools.base import Tool, ToolContext
from lastword_harness.tools.checker import problems_with

NAME = "final_result"
INSTRUCTION = PromptBlock(f"Give your final answer by calling the tool {NAME}, not as text.")
_ABOUT = "Gives the final answer."
REMINDER = f"That is not the result that was asked for. Call the tool {NAME} with it."


class Output:
    def __init__(self, wanted: Any) -> None:
        self.accepted = False
        self._trying = asyncio.Lock()
        self.value: Any = None
        self.as_json: Any = None
        try:
            self._adapter = None if isinstance(wanted, Mapping) else pydantic.TypeAdapter(wanted)
            schema = dict(wanted if self._adapter is None else self._adapter.json_schema())
        except pydantic.PydanticUserError as error:
            raise HarnessError(f"output must be a type or a JSON Schema: {error.message}") from None
        self._wrapped = schema.get("type") != "object"  # a tool's input must be one
        if self._wrapped:
            shared = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema |= shared
        self.tool = Tool(NAME, schema, self._execute, description=_ABOUT, read_only=True)

    async def take_text(self, text: str, limits: Limits) -> str | None:
        """Some models write the JSON out instead. Gives a correction, unless it is accepted."""
        max_values, seconds = limits.max_reply_values, limits.input_check_timeout
        unfenced = text.strip().removeprefix("```json").strip("`")
        if values_in(unfenced, max_values) > max_values:  # parsing holds the event loop
            return REMINDER
        try:
            given = msgspec.json.decode(unfenced)  # unlike `json`, it refuses NaN
        except (msgspec.DecodeError, RecursionError):
            return REMINDER
        if excess(given, max_values):
            return REMINDER
        if self._wrapped and await problems_with(self.tool, given, seconds):
            given = {"value": given}
        if problems := await problems_with(self.tool, given, seconds):
            return f"{REMINDER} {'; '.join(problems)}"
        try:
            await self._try(given)
        except ToolError as error:
            return f"{REMINDER} {error}"
        return None

    def accept(self, as_json: Any) -> None:
        """A result that another turn has checked."""
        self._take({"value": as_json} if self._wrapped else as_json)

    async def _execute(self, given: dict[str, Any], context: ToolContext) -> str:
        await self._try(given)
        return "Accepted."

    async def _try(self, given: dict[str, Any]) -> None:
        """Its validators are the user's code. Of a round's valid results, the first stands."""
        async with self._trying:
            if not self.accepted:
                await call(self._take, given)

    def _take(self, given: dict[str, Any]) -> None:
        self.value = self.as_json = given["value"] if self._wrapped else given
        if self._adapter is not None:
            try:
                self.value = self._adapter.validate_json(json.dumps(self.as_json))
            except pydantic.ValidationError as error:
                problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
                raise ToolError(f"Invalid result: {'; '.join(problems)}") from None
        self.accepted = True
