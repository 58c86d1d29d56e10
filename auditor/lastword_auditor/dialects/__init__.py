"""The wire formats. To add one, write its file and list it here."""

from lastword_auditor.dialects.anthropic import AnthropicMessages
from lastword_auditor.dialects.base import Dialect
from lastword_auditor.dialects.gemini import Gemini
from lastword_auditor.dialects.openai_chat import OpenAIChat
from lastword_auditor.dialects.openai_responses import OpenAIResponses

# The most widely copied format stands in where nothing says which one is meant.
DEFAULT_DIALECT: Dialect = OpenAIChat()

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (DEFAULT_DIALECT, OpenAIResponses(), AnthropicMessages(), Gemini())
}


def generation_dialect(method: str, path: str, query: str) -> Dialect | None:
    """The dialect of a request that asks a model to generate. Any other request has none."""
    path = path.rstrip("/")
    for dialect in DIALECTS.values():
        if dialect.is_generation(method, path, query):
            return dialect
    return None
