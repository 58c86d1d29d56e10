"""What a provider's error says of the request. Gateways pass one dialect's words on in another."""

import re

from lastword_auditor.wire import AttemptResult, ResultKind
from lastword_harness.models.base import Failure, Refused

_TYPES = frozenset({"context_length_exceeded", "exceed_context_size_error", "request_too_large"})
_WORDS = re.compile(
    "|".join(
        (
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
            r"maximum (context|prompt|model) length",  # OpenAI, vLLM, Mistral, OpenRouter, xAI
            # Responses, llama.cpp, LM Studio, SGLang, Anthropic
            r"(exceeds?|exceeded|(greater|longer|larger) than) [\w' ]{0,30}"
            r"context (window|size|length|limit)",
            r"context[ _](window|size|length)[ _](has been )?exceed",
            r"(input|prompt) token count.{0,40} exceeds",  # Gemini, Copilot
            r"input tokens exceed the configured limit",
            r"reduce the length of the messages",  # Groq
            r"exceeded model token limit",  # Moonshot
            r"range of input length should be",  # Alibaba
            r"request too large for .{0,300}tokens per min",  # OpenAI, Groq: no wait would do
        )
    ),
    re.IGNORECASE,
)
# Whole words only: not "provisioned", "immediately", a part of a model's name, or a traceback's.
_NAMES_FILES = re.compile(
    r"(?<![a-z-])(image|file|pdf|document|media|vision|(multi-?)?modal(ity|ities)?)s?"
    r'(?![a-z-]| "[^"]*", line)',
    re.IGNORECASE,
)
# llama.cpp and Ollama refuse a file with a 500. There it takes more than a word.
_REFUSES_FILES = re.compile(
    r"(image|multimodal) inputs? (is|are) not supported"
    r"|(not support|missing data required for) (image|multimodal|vision)"
    r"|failed to (load|decode|process) (the )?image|unsupported content\[\]\.type",
    re.IGNORECASE,
)
# OpenAI gives them only to a verified organisation, and only its refusal tells.
_REFUSES_SUMMARIES = re.compile(r"must be verified to generate reasoning summar", re.IGNORECASE)


def is_overflow(error_type: str, words: str) -> bool:
    return error_type in _TYPES or bool(_WORDS.search(words))


def failure_of(result: AttemptResult, words: str, message: str, retryable: bool) -> Failure:
    """`words` are the provider's own. `message` is only passed on."""
    error_type = result.report.error_type if result.report else None
    too_long = is_overflow(error_type or "", words)
    is_refusal = result.kind is ResultKind.BAD_REQUEST
    below_500 = result.status is not None and result.status < 500
    refused: Refused | None = None
    if below_500 and _REFUSES_SUMMARIES.search(words):
        refused = "summaries"
    elif is_refusal:
        refused = "files" if _NAMES_FILES.search(f"{error_type} {words}") else "request"
    elif result.status == 500 and _REFUSES_FILES.search(words):
        refused = "files"
    return Failure(
        message,
        retryable=retryable and not too_long,
        wait=result.wait,
        too_long=too_long,
        refused=refused,
        lasting=is_refusal or (too_long and below_500),
    )
