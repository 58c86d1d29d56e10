"""The system prompt, in named layers."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lastword_harness.calling import call_with_optional, within
from lastword_harness.errors import HarnessError
from lastword_harness.messages import well_formed
from lastword_harness.models.base import PromptBlock
from lastword_harness.tools.base import TurnContext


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
