"""The system prompt, in named layers, and the outside information that is attached to it."""

import asyncio
import html
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from lastword_harness.content.messages import well_formed
from lastword_harness.errors import HarnessError
from lastword_harness.models.base import PromptBlock
from lastword_harness.support.calling import call_with_optional, within
from lastword_harness.tools.base import Tool, ToolContext, TurnContext
from lastword_harness.tools.results import as_output

_OWN_TAG = re.compile(r"<(?=[\s/]*resource\b)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Layer:
    """Static text, or a function that is called once a turn. It may take a `TurnContext`."""

    name: str
    text: str | Callable[..., Any]
    cache: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) or callable(self.text)):
            raise HarnessError(f"layer {self.name!r}: its text must be a string or a function")
        if self.cache and callable(self.text):
            raise HarnessError(
                f"layer {self.name!r} is computed for each turn, so it can't be cached"
            )


async def compose(
    layers: Sequence[Layer], context: TurnContext, seconds: float
) -> tuple[PromptBlock, ...]:
    """Static layers come first, so that a computed one never spoils the cached prefix."""
    static = [(x.text, x.cache) for x in layers if isinstance(x.text, str) and x.text.strip()]
    mark = max((index for index, (_, cache) in enumerate(static) if cache), default=None)

    async def compute(name: str, function: Callable[..., Any]) -> Any:
        async with within(seconds, f"layer {name!r}"):
            return await call_with_optional(function, context)

    tasks = [
        asyncio.create_task(compute(layer.name, layer.text))
        for layer in layers
        if callable(layer.text)
    ]
    try:
        texts = [str(text) for text in await asyncio.gather(*tasks) if text is not None]
    finally:
        for task in tasks:  # one that raised leaves the others running
            task.cancel()
    return (
        *(PromptBlock(well_formed(text), index == mark) for index, (text, _) in enumerate(static)),
        *(PromptBlock(well_formed(text)) for text in texts if text.strip()),
    )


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
