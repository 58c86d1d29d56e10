"""The wire formats that the drill speaks. A new one is a file here and a line below."""

from fnmatch import fnmatchcase

from lastword.drill.dialects.anthropic import DrillAnthropicMessages
from lastword.drill.dialects.anthropic_hosted import DrillClaudeOnBedrock, DrillClaudeOnVertex
from lastword.drill.dialects.base import DrillDialect
from lastword.drill.dialects.bedrock_converse import DrillBedrockConverse
from lastword.drill.dialects.cohere import DrillCohereChat
from lastword.drill.dialects.gemini import DrillGemini
from lastword.drill.dialects.gemini_interactions import DrillGeminiInteractions
from lastword.drill.dialects.ollama import DrillOllamaChat, DrillOllamaGenerate
from lastword.drill.dialects.openai_chat import DrillOpenAIChat
from lastword.drill.dialects.openai_completions import DrillMistralFim, DrillOpenAICompletions
from lastword.drill.dialects.openai_responses import DrillOpenAIResponses

DIALECTS: dict[str, type[DrillDialect]] = {
    "openai-chat": DrillOpenAIChat,
    "openai-responses": DrillOpenAIResponses,
    "anthropic-messages": DrillAnthropicMessages,
    "gemini": DrillGemini,
    "bedrock-converse": DrillBedrockConverse,
    "anthropic-bedrock": DrillClaudeOnBedrock,
    "anthropic-vertex": DrillClaudeOnVertex,
    "ollama": DrillOllamaChat,
    "ollama-generate": DrillOllamaGenerate,
    "openai-completions": DrillOpenAICompletions,
    "mistral-fim": DrillMistralFim,
    "gemini-interactions": DrillGeminiInteractions,
    "cohere-chat": DrillCohereChat,
}
PATH_ENDINGS = {ending: dialect for dialect in DIALECTS.values() for ending in dialect.path_endings}
_LONGEST_FIRST = sorted(PATH_ENDINGS, key=len, reverse=True)


def dialect_at(path: str) -> type[DrillDialect] | None:
    """The longest ending wins, as `/chat/completions` does over `/completions`."""
    return next((PATH_ENDINGS[e] for e in _LONGEST_FIRST if fnmatchcase(path, f"*{e}")), None)
