"""The wire formats that the drill speaks. A new one is a file here and a line below."""

from lastword.drill.dialects.anthropic import AnthropicMessages
from lastword.drill.dialects.base import Dialect
from lastword.drill.dialects.gemini import Gemini
from lastword.drill.dialects.openai_chat import OpenAIChat
from lastword.drill.dialects.openai_responses import OpenAIResponses

DIALECTS: dict[str, type[Dialect]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic-messages": AnthropicMessages,
    "gemini": Gemini,
}
