"""What is known of providers and their models. Every rule that fits applies, the later on top.

tests/harness/test_profiles.py pins each rule's requests, and names its source.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from lastword_harness.errors import HarnessError
from lastword_harness.models.profile import ALL_FILES, UNKNOWN, Effort, Profile

MAX_NAME = 300  # characters of a model's name that are looked at


@dataclass(frozen=True, slots=True)
class Rule:
    profile: Profile
    model: str = ""  # a pattern for the start of the name, or of what follows a vendor's prefix
    host: str = ""  # a pattern for the end of the host's name
    path: str = ".*"  # a pattern for the base URL's whole path
    dialect: str = ""  # the start of its name

    def fits(self, host: str, path: str, model: str, dialect: str) -> bool:
        return bool(
            dialect.startswith(self.dialect)
            and self.fits_model(model)
            and self.fits_host(host)
            and re.fullmatch(self.path, path)
        )

    def fits_model(self, model: str) -> bool:
        return bool(re.search(rf"(^|[/.:])({self.model})", model))

    def fits_host(self, host: str) -> bool:
        return not self.host or bool(re.search(rf"(^|\.)({self.host})$", host))


_TO_HIGH: tuple[Effort, ...] = ("low", "medium", "high")
_TO_XHIGH: tuple[Effort, ...] = (*_TO_HIGH, "xhigh")
_TO_MAX: tuple[Effort, ...] = (*_TO_XHIGH, "max")
_NO_THINKING = Profile(efforts=(), takes_budget=False)
_ALWAYS_REASONS = Profile(thinking_off="never", sampling="never")
_OLDER_CLAUDE = Profile(takes_budget=True, thinking_display=False, sampling="unless_thinking")
_AZURE = r"(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
_GOOGLE = r"([\w-]*aiplatform|generativelanguage)\.googleapis\.com"
_CLOUDFLARE = r"gateway\.ai\.cloudflare\.com"
_DEEPSEEK, _GROQ, _MISTRAL = r"api\.deepseek\.com", r"api\.groq\.com", r"mistral\.ai"
_RESELLERS = (
    r"openrouter\.ai|ai-gateway\.vercel\.sh|models\.github\.ai|requesty\.ai|deepinfra\.com"
    rf"|api\.perplexity\.ai|together\.(ai|xyz)|huggingface\.co|{_GROQ}"
)
_END = r"($|[@:]|-\d{8}|-v\d|-latest)"  # of a Claude version

# A family's first rule is for its newest models, and so for those yet to come: it asks for nothing
# that any recent one refuses. The rules after it give older models back what they take.
RULES: dict[str, Rule] = {
    "gpt": Rule(
        Profile(limit_field="max_completion_tokens", files_in_results=True),
        model=r"gpt-\d|o\d(-|$)",
    ),
    "gpt-6": Rule(_ALWAYS_REASONS | Profile(efforts=_TO_MAX), model=r"gpt-[6-9]"),
    "gpt-5.6": Rule(
        Profile(
            efforts=_TO_MAX,
            thinking_off="usual",
            effort_with_tools="none",
            sampling="if_thinking_off",
        ),
        model=r"gpt-5\.[6-9]|gpt-6-(sol|luna)|gpt-6\.1-terra",
    ),
    "gpt-5.2": Rule(Profile(efforts=_TO_XHIGH, sampling="unless_thinking"), model=r"gpt-5\.[2-5]"),
    "gpt-5.4": Rule(Profile(effort_with_tools="unset"), model=r"gpt-5\.[45]"),
    "gpt-5.5": Rule(Profile(sampling="if_thinking_off"), model=r"gpt-5\.5"),
    "gpt-5.1": Rule(Profile(efforts=_TO_HIGH, sampling="unless_thinking"), model=r"gpt-5\.1"),
    "gpt-5": Rule(
        _ALWAYS_REASONS | Profile(efforts=("minimal", *_TO_HIGH)),
        model=r"gpt-5(-mini|-nano)?(-\d|$)",
    ),
    "gpt-codex-max": Rule(Profile(efforts=_TO_XHIGH), model=r"gpt-5\.1-codex-max"),
    "gpt-codex": Rule(_ALWAYS_REASONS, model=r"gpt-5\.1-codex"),
    "gpt-pro": Rule(
        _ALWAYS_REASONS | Profile(efforts=("medium", "high", "xhigh")), model=r"gpt-5\.\d-pro"
    ),
    "gpt-5-pro": Rule(_ALWAYS_REASONS | Profile(efforts=("high",)), model="gpt-5-pro"),
    "o-series": Rule(_ALWAYS_REASONS | Profile(efforts=_TO_HIGH), model=r"o\d(-|$)|gpt-5-codex"),
    "gpt-oss": Rule(Profile(efforts=_TO_HIGH, thinking_off="never"), model="gpt-oss"),
    "gpt-chat": Rule(_NO_THINKING | Profile(sampling="never"), model=r"gpt-5\.\d-chat"),
    "gpt-4": Rule(_NO_THINKING, model=r"(chat)?gpt-[34]|gpt-5-chat"),
    "claude": Rule(
        Profile(
            efforts=_TO_MAX,
            takes_budget=False,
            thinking_off="never",
            thinking_display=True,
            default_max_tokens=32768,  # it thinks unasked, out of this
            sampling="never",
            forces_tools="never",
            files_in_results=True,
            cites_documents=True,
        ),
        model=r"claude-(\d|opus|sonnet|haiku|fable|mythos)",
    ),
    "claude-sonnet-5.5": Rule(Profile(thinking_off="between_tools"), model="claude-sonnet-5[-.]5"),
    "claude-fable-5": Rule(Profile(forces_tools="always"), model=rf"claude-(fable|mythos)-5{_END}"),
    "claude-5": Rule(
        Profile(thinking_off="usual", forces_tools="always"),
        model=rf"claude-(opus|sonnet)-5{_END}|claude-haiku-5[-.]5",
    ),
    "claude-4.7": Rule(
        Profile(thinking_off="usual", forces_tools="always", default_max_tokens=4096),
        model=r"claude-((opus|sonnet|haiku)-4|[34])",
    ),
    "claude-4.6": Rule(
        _OLDER_CLAUDE | Profile(efforts=(*_TO_HIGH, "max")),
        model=r"claude-(opus|sonnet)-4[-.]6",
    ),
    "claude-4.5": Rule(
        _OLDER_CLAUDE | Profile(efforts=()),
        model=rf"claude-((opus|sonnet|haiku)-4([-.][015])?{_END}|[34])",
    ),
    "gemini": Rule(
        Profile(
            efforts=_TO_HIGH,
            takes_budget=False,
            thinking_off="never",
            names_begin_with_letter=True,
            files_in_results=True,
        ),
        model="gemini-",
    ),
    "gemini-3-flash": Rule(
        Profile(efforts=("minimal", *_TO_HIGH)), model=r"gemini-3(\.[0-6])?-flash"
    ),
    "gemini-3-pro": Rule(Profile(efforts=("low", "high")), model="gemini-3-pro"),
    "gemini-2.5": Rule(
        Profile(efforts=(), takes_budget=True, files_in_results=False), model=r"gemini-[12]\."
    ),
    "gemini-2.5-flash": Rule(Profile(thinking_off="usual"), model=r"gemini-2\.5-flash"),
    "gemini-2.0": Rule(_NO_THINKING, model=r"gemini-(1\.|2\.0)"),
    "mistral-models": Rule(Profile(short_call_ids=True), model=r".*(stral|[mp]ixtral)"),
    "deepseek-v4": Rule(Profile(echoes_reasoning=True), model="deepseek-v4"),
    "openai": Rule(Profile(limit_field="max_completion_tokens"), host=r"api\.openai\.com"),
    "azure": Rule(Profile(limit_field="max_completion_tokens"), host=_AZURE),
    "azure-mistral": Rule(
        Profile(limit_field="max_tokens"), host=_AZURE, model=r".*(stral|[mp]ixtral)"
    ),
    "azure-resource": Rule(
        Profile(path_prefix="/openai/v1"), host=_AZURE, path="", dialect="openai"
    ),
    "azure-deployment": Rule(
        Profile(path_prefix="", api_version="2024-12-01-preview", key_header="api-key"),
        path=r".*/openai/deployments/[^/]+",
    ),
    "google": Rule(Profile(names_begin_with_letter=True), host=_GOOGLE),
    "deepseek": Rule(
        Profile(thinking_off="disabled", echoes_reasoning=True, forces_tools="without_thinking"),
        host=_DEEPSEEK,
        dialect="openai-chat",
    ),
    "deepseek-text": Rule(
        Profile(files=()), host=_DEEPSEEK, model=r"deepseek-(chat|reasoner|v4-(flash|pro))$"
    ),
    "mistral": Rule(
        _NO_THINKING
        | Profile(
            stream_options=False, short_call_ids=True, files=ALL_FILES, pdf_part="document_url"
        ),
        host=_MISTRAL,
    ),
    "mistral-reasoning": Rule(
        Profile(efforts=("high",)),
        host=_MISTRAL,
        model=r"mistral-(small|medium)(-latest|-3|-2[6-9]\d\d|$)",
    ),
    "groq": Rule(Profile(files=("image",)), host=_GROQ),
    "groq-qwen": Rule(Profile(efforts=("default",)), host=_GROQ, model="qwen3"),
    "openrouter": Rule(Profile(effort_with_tools="any", files=ALL_FILES), host=r"openrouter\.ai"),
    "perplexity": Rule(
        Profile(path_prefix="", stream_options=False),
        host=r"api\.perplexity\.ai",
        path="",
        dialect="openai-chat",
    ),
    "copilot": Rule(Profile(path_prefix=""), host=r"githubcopilot\.com", dialect="openai"),
    "cloudflare-anthropic": Rule(Profile(path_prefix="/v1"), host=_CLOUDFLARE, path=".*/anthropic"),
    "cloudflare-google": Rule(
        Profile(path_prefix="/v1beta"), host=_CLOUDFLARE, path=".*/google-ai-studio"
    ),
}


def names_have_vendors(host: str) -> bool:
    """Whether `anthropic/claude-…` is a model's own name at this host."""
    return Rule(Profile(), host=_RESELLERS).fits_host(host.lower())


def fitting_rules(host: str, path: str, model: str, dialect: str) -> list[str]:
    asked = host.lower(), path.rstrip("/"), model[-MAX_NAME:].lower(), dialect
    return [name for name, rule in RULES.items() if rule.fits(*asked)]


def profile_for(host: str, path: str, model: str, dialect: str, own: Profile) -> Profile:
    """`own` is what the user has set."""
    profile = UNKNOWN.copy()
    host, model = own.get("like_host", host), own.get("like_model", model)
    for name in fitting_rules(host, path, model, dialect):
        profile |= RULES[name].profile
    return profile | own


def checked_profile(given: Any) -> Profile:
    if not isinstance(given, Mapping):
        raise HarnessError(f"expected a profile's keys and values, not {type(given).__name__}")
    if unknown := [key for key in given if key not in Profile.__annotations__]:
        keys = ", ".join(Profile.__annotations__)
        raise HarnessError(f"a profile has no key {unknown[0]!r}: expected one of {keys}")
    try:
        profile = msgspec.convert(dict(given), Profile)
    except msgspec.ValidationError as error:
        raise HarnessError(f"not a profile: {error}") from None
    if (model := profile.get("like_model")) and not any(
        rule.model and rule.fits_model(model[-MAX_NAME:].lower()) for rule in RULES.values()
    ):
        raise HarnessError(f'like_model: {model!r} is in no profile: use "" for an unknown model')
    if (host := profile.get("like_host")) and not any(
        rule.host and rule.fits_host(host.lower()) for rule in RULES.values()
    ):
        raise HarnessError(f'like_host: {host!r} is in no profile: use "" for an unknown host')
    return profile
