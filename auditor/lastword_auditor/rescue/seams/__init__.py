"""Each dialect's seam."""

from lastword_auditor.dialects.base import Dialect
from lastword_auditor.rescue.seams.base import Seam
from lastword_auditor.rescue.seams.blocks import (
    CohereSeam,
    ConverseSeam,
    InteractionsSeam,
    MessagesSeam,
)
from lastword_auditor.rescue.seams.choices import ChatSeam, CompletionsSeam, GeminiSeam, OllamaSeam
from lastword_auditor.rescue.seams.responses import ResponsesSeam

_UNKNOWN = Seam()
_SEAMS = {
    "openai-chat": ChatSeam(),
    "openai-completions": CompletionsSeam(),
    "openai-responses": ResponsesSeam(),
    "anthropic-messages": MessagesSeam(),
    "gemini": GeminiSeam(),
    "gemini-interactions": InteractionsSeam(),
    "bedrock-converse": ConverseSeam(),
    "ollama": OllamaSeam(),
    "cohere-chat": CohereSeam(),
}


def seam_of(dialect: Dialect) -> Seam:
    return _SEAMS.get(dialect.name, _UNKNOWN)
