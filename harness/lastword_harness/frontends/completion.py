"""`@adia-ai/llm` in proxy mode: one model call, in a form that is the same for every provider."""

from typing import Annotated, Any, Literal, cast

import pydantic

from lastword_harness.content.messages import SessionMessage
from lastword_harness.frontends.base import ClientWire, Items
from lastword_harness.models.base import ModelOptions, ModelRequest, PromptBlock, ToolSpec
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.codecs.base import Codec

# That client reads chat completions from `openai`.
_DIALECTS = {"openai": "openai-chat", "anthropic": "anthropic-messages", "gemini": "gemini"}


class SaidText(ClientWire):
    type: Literal["text"]
    text: str


class SaidCall(ClientWire):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class SaidResult(ClientWire):
    type: Literal["tool_result"]
    tool_use_id: str
    name: str = ""
    content: str
    is_error: bool = False


class Said(ClientWire):
    role: Literal["system", "user", "assistant", "tool"]
    content: (
        str
        | Items[Annotated[SaidText | SaidCall | SaidResult, pydantic.Field(discriminator="type")]]
    )

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n\n".join(part.text for part in self.content if isinstance(part, SaidText))


class SystemBlock(ClientWire):
    text: str
    cache_control: Any = pydantic.Field(default=None, alias="cache_control")


class DeclaredTool(ClientWire):
    name: str
    description: str = ""
    input_schema: dict[str, Any]


class CompletionRequest(ClientWire):
    provider: Literal["openai", "anthropic", "gemini"]
    model: str = pydantic.Field(min_length=1, max_length=200)
    messages: Items[Said] = pydantic.Field(min_length=1)
    stream: bool = False
    system: str | Items[SystemBlock] | None = None
    tools: Items[DeclaredTool] | None = None
    max_tokens: int | None = pydantic.Field(None, ge=1)
    temperature: float | None = None
    thinking: bool | None = None
    thinking_budget: int | None = pydantic.Field(None, ge=1)

    @property
    def codec(self) -> Codec:
        return CODECS[_DIALECTS[self.provider]]

    def model_request(self) -> ModelRequest:
        given = self.system or []
        blocks = [SystemBlock(text=given)] if isinstance(given, str) else given
        system = [PromptBlock(block.text, bool(block.cache_control)) for block in blocks]
        system += [PromptBlock(m.text) for m in self.messages if m.role == "system"]
        said = (m.model_dump(by_alias=True) for m in self.messages if m.role != "system")
        return ModelRequest(
            system=[block for block in system if block.text.strip()],
            messages=[cast(SessionMessage, message) for message in said],
            tools=[ToolSpec(t.name, t.description, t.input_schema) for t in self.tools or ()],
            options=ModelOptions(
                max_tokens=self.max_tokens,
                temperature=self.temperature,
                thinking=(self.thinking_budget or True) if self.thinking else None,
            ),
        )
