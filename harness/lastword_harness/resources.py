"""Outside information, attached to the prompt on every turn or offered as a tool."""

import html
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from lastword_harness.calling import call_with_optional
from lastword_harness.errors import HarnessError
from lastword_harness.prompt import Layer
from lastword_harness.tools.base import Tool, ToolContext, TurnContext
from lastword_harness.tools.results import as_output

_OWN_TAG = re.compile(r"<(?=[\s/]*resource\b)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Resource:
    """`get` is sync or async, and may take a `TurnContext`. What isn't text is sent as JSON."""

    name: str
    get: Callable[..., Any]
    _: KW_ONLY
    mode: Literal["attach", "tool"] = "attach"
    description: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise HarnessError("a resource needs a name")
        if not callable(self.get):
            raise HarnessError(f"resource {self.name!r}: get must be a function")
        if self.mode not in ("attach", "tool"):
            raise HarnessError(f'resource {self.name!r}: mode must be "attach" or "tool"')

    def as_layer(self) -> Layer:
        attributes = f'name="{html.escape(self.name)}"'
        if self.description:
            attributes += f' description="{html.escape(self.description)}"'

        async def wrapped(context: TurnContext) -> str:
            content = _OWN_TAG.sub("&lt;", await self._read(context))
            return f"<resource {attributes}>\n{content}\n</resource>" if content.strip() else ""

        return Layer(f"resource:{self.name}", wrapped)

    def as_tool(self) -> Tool:
        async def read(given: dict[str, Any], context: ToolContext) -> str:
            return await self._read(TurnContext(context.session_id, context.data))

        return Tool(
            "read_" + re.sub(r"[^A-Za-z0-9_-]", "_", self.name),
            {"type": "object", "properties": {}},
            read,
            description=self.description or f"Gives the current content of {self.name}.",
            read_only=True,
        )

    async def _read(self, context: TurnContext) -> str:
        value = await call_with_optional(self.get, context)
        return "" if value is None else as_output(value).text
