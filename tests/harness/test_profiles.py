"""Each profile's requests in a tool conversation, and the source that they agree with.

`rig:` and `pydantic-ai:` name public recordings, in `tests/**/cassettes` of 0xPlaygrounds/rig and
pydantic/pydantic-ai, or a `.py` file of the latter. `owner/repo#n` is a thread that quotes the
provider. The requests go to a transport in memory, since the host's name is what is tested.
"""

import json
from dataclasses import dataclass, field

import httpx
import pytest

from lastword_harness import Agent, HarnessError, HttpModel, ModelOptions, Profile, Tool
from lastword_harness.models.codecs.fitting import warn_once
from lastword_harness.models.profile import UNKNOWN
from lastword_harness.models.profiles import RULES, checked_profile, fitting_rules
from tests.harness.replies import CHAT, GEMINI, MESSAGES, RESPONSES
from tests.harness.requests import TURNS, assistant, body_of, encode, text, user, values
from tests.support.request_types import check_request

SCHEMA = {"type": "object", "properties": {"x": {"type": "integer"}}}


def calling(dialect, name):
    call = {"name": name, "arguments": "{}"}
    return {
        CHAT: {"reasoning_content": "Hm", "tool_calls": [{"id": "call_1", "function": call}]},
        RESPONSES: {"type": "function_call", "call_id": "call_1", **call},
        MESSAGES: {"type": "tool_use", "id": "call_1", "name": name, "input": {}},
        GEMINI: {"functionCall": {"name": name, "args": {}}, "thoughtSignature": "c2ln"},
    }[dialect]


ANSWERS = {
    CHAT: {"reasoning_content": "So", "content": "Done"},
    RESPONSES: {"type": "message", "content": [{"type": "output_text", "text": "Done"}]},
    MESSAGES: text("Done"),
    GEMINI: {"text": "Done"},
}


def whole_reply(dialect, said):
    stop = "tool_use" if "input" in said else "end_turn"
    return {
        CHAT: {"choices": [{"message": said, "finish_reason": "stop"}]},
        RESPONSES: {"status": "completed", "output": [said]},
        MESSAGES: {"type": "message", "content": [said], "stop_reason": stop},
        GEMINI: {"candidates": [{"content": {"parts": [said]}, "finishReason": "STOP"}]},
    }[dialect]


@dataclass
class Case:
    model: str
    dialect: str
    source: str
    options: dict
    sends: dict  # beside the messages and tools. None takes out what is otherwise always there
    base: str = "https://gateway.example"
    target: str = ""  # where that is not the dialect's usual path
    later: dict | None = None  # in place of `sends`, once a tool is no longer forced
    key_header: str = ""
    call_id: str = "call_1"
    name: str = "3d"
    answer: dict = field(default_factory=dict)  # further fields of the answer that goes back
    profile: dict | None = None


def pinned(case, fields, is_first):
    """The whole body: of the first request, or of the first of the next turn."""
    name, id = case.name, case.call_id
    function = {"name": name, "arguments": "{}"}
    call = {"id": id, "type": "function", "function": function}
    body = {
        CHAT: {
            "messages": [
                user("Go"),
                assistant(None, tool_calls=[call], reasoning_content="Hm"),
                {"role": "tool", "tool_call_id": id, "content": "ok"},
                assistant("Done", **case.answer),
                user("More"),
            ],
            "tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}}],
            "stream_options": {"include_usage": True},
        },
        RESPONSES: {
            "input": [
                user("Go"),
                calling(RESPONSES, name),
                {"type": "function_call_output", "call_id": id, "output": "ok"},
                assistant("Done", type="message"),
                user("More"),
            ],
            "tools": [{"type": "function", "name": name, "parameters": SCHEMA, "strict": False}],
            "store": False,
        },
        MESSAGES: {
            "messages": [
                user([text("Go")]),
                assistant([calling(MESSAGES, name)]),
                user([{"type": "tool_result", "tool_use_id": id, "content": "ok"}]),
                assistant([text("Done")]),
                user([text("More")]),
            ],
            "tools": [{"name": name, "input_schema": SCHEMA}],
        },
        GEMINI: {
            "contents": [
                {"role": role, "parts": [part]}
                for role, part in (
                    ("user", {"text": "Go"}),
                    ("model", calling(GEMINI, name)),
                    ("user", {"functionResponse": {"name": name, "response": {"output": "ok"}}}),
                    ("model", {"text": "Done"}),
                    ("user", {"text": "More"}),
                )
            ],
            "tools": [{"functionDeclarations": [{"name": name, "parametersJsonSchema": SCHEMA}]}],
        },
    }[case.dialect]
    if case.dialect != GEMINI:
        body |= {"model": case.model, "stream": True}
    del body[TURNS[case.dialect]][1 if is_first else 5 :]
    return {key: value for key, value in (body | fields).items() if value is not None}


ON, OFF, LIMIT = {"thinking": True}, {"thinking": False}, {"max_tokens": 99}
COLD = {"temperature": 0}
FORCED = {"tool_choice": "required"}
NEWER_LIMIT = {"max_completion_tokens": 99}
ENCRYPTED = {"include": ["reasoning.encrypted_content"]}
SHOWN = {"thinking": {"type": "adaptive", "display": "summarized"}}
ANY = {"tool_choice": {"type": "any"}}
LEAST = {"max_tokens": 32768, "thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
TOLD = {
    "tool_choice": {"type": "auto"},
    "system": [text("In this reply you must call one of the tools.")],
}
NINE = "4a57bd647"
AZURE, CLOUDFLARE = "https://r.openai.azure.com", "https://gateway.ai.cloudflare.com/v1/a/g"
DEEPSEEK, MISTRAL = "https://api.deepseek.com", "https://api.mistral.ai"
GROQ = "https://api.groq.com/openai/v1"
OPENAI_TABLE = "pydantic-ai:profiles/openai.py, whose efforts were checked against the API"
CLAUDE_TABLE = "pydantic-ai:profiles/anthropic.py, whose rules were checked against the API"
GEMINI_DOC = "ai.google.dev/gemini-api/docs/thinking, as pydantic-ai:profiles/google.py has it"


def effort(level):
    return {"reasoning_effort": level}


def gemini(model, source, options, config, **more):
    sends = {"generationConfig": {"thinkingConfig": config}} if config else {}
    return Case(model, GEMINI, source, options, sends, name="_3d", **more)


# fmt: off
CASES = {
    "unknown": Case(
        "m", CHAT, "rig:llamacpp/bare_openai_client", LIMIT | ON, LIMIT | effort("medium")),
    "gpt": Case(
        "gpt-5-nano", CHAT, "rig:openai/max_completion_tokens_matrix", LIMIT, NEWER_LIMIT),
    "gpt-6": Case(
        "gpt-6-astra", RESPONSES, "genkit-ai/genkit#6303",
        OFF, {"reasoning": {"effort": "low"}} | ENCRYPTED),
    "gpt-5.6": Case("gpt-5.6-luna", CHAT, "BerriAI/litellm#34569", {}, effort("none")),
    "gpt-5.4": Case("gpt-5.4-mini", CHAT, "openai/openai-openapi#541", ON, {}),
    "gpt-5.5": Case("gpt-5.5", CHAT, OPENAI_TABLE, COLD, {}),
    "gpt-5.1": Case(
        "gpt-5.1", CHAT, "OpenAI API reference", {"thinking": "xhigh"}, effort("high")),
    "gpt-codex": Case(
        "gpt-5.1-codex", RESPONSES, OPENAI_TABLE,
        OFF | COLD, {"reasoning": {"effort": "low"}} | ENCRYPTED),
    "gpt-codex-max": Case(
        "gpt-5.1-codex-max", RESPONSES, "OpenAI API reference", {"thinking": "max"},
        {"reasoning": {"effort": "xhigh", "summary": "auto"}} | ENCRYPTED),
    "gpt-chat": Case("gpt-5.2-chat-latest", CHAT, OPENAI_TABLE, OFF | COLD, {}),
    "gpt-oss": Case(
        "gpt-oss-20b", CHAT, "pydantic-ai:test_thinking_wire_contract",
        OFF | COLD, effort("low") | COLD),
    "gpt-5.2": Case(
        "gpt-5.2", RESPONSES, "rig:openai/chat_history",
        ON, {"reasoning": {"effort": "medium", "summary": "auto"}} | ENCRYPTED),
    "gpt-5": Case("gpt-5-mini", CHAT, OPENAI_TABLE, OFF, effort("minimal")),
    "gpt-pro": Case(
        "gpt-5.4-pro", RESPONSES, OPENAI_TABLE,
        OFF, {"reasoning": {"effort": "medium"}} | ENCRYPTED),
    "gpt-5-pro": Case(
        "gpt-5-pro", RESPONSES, OPENAI_TABLE, OFF, {"reasoning": {"effort": "high"}} | ENCRYPTED),
    "o-series": Case("o3-mini", CHAT, OPENAI_TABLE, OFF | LIMIT, effort("low") | NEWER_LIMIT),
    "gpt-4": Case("gpt-4o", RESPONSES, "rig:openai/response_identity", ON, {}),
    "claude": Case(
        "claude-opus-5-5", MESSAGES, "platform.claude.com: What's new in Claude Opus 5.5",
        OFF | FORCED, LEAST | TOLD, later=LEAST),
    "claude-sonnet-5.5": Case(
        "claude-sonnet-5-5", MESSAGES, "platform.claude.com: What's new in Claude Sonnet 5.5",
        OFF, {"max_tokens": 32768, "thinking": {"type": "between_tools"}}),
    "claude-fable-5": Case(
        "claude-fable-5", MESSAGES, "platform.claude.com: What's new in Claude Fable 5.1",
        OFF | FORCED, LEAST | ANY, later=LEAST),
    "claude-5": Case(
        "claude-opus-5", MESSAGES, CLAUDE_TABLE,
        OFF, {"max_tokens": 32768, "thinking": {"type": "disabled"}}),
    "claude-4.7": Case(
        "us.anthropic.claude-opus-4-7", MESSAGES, "rig:anthropic/opus_4_7", {"thinking": 2000},
        SHOWN | {"max_tokens": 16384, "output_config": {"effort": "low"}}),
    "claude-4.6": Case(
        "claude-opus-4-6", MESSAGES, "pydantic-ai:test_anthropic/*adaptive_thinking*",
        ON | FORCED | LIMIT, {"thinking": {"type": "adaptive"}} | ANY | LIMIT,
        later={"thinking": {"type": "adaptive"}} | LIMIT),
    "claude-4.5": Case(
        "claude-haiku-4-5-20251001", MESSAGES, CLAUDE_TABLE,
        ON, {"max_tokens": 12288, "thinking": {"type": "enabled", "budget_tokens": 8192}}),
    "gemini": gemini("gemini-3.1-pro-preview", GEMINI_DOC, OFF, {"thinkingLevel": "LOW"}),
    "gemini-3-flash": gemini(
        "gemini-3-flash-preview", GEMINI_DOC, OFF, {"thinkingLevel": "MINIMAL"}),
    "gemini-3-pro": gemini(
        "gemini-3-pro-preview", GEMINI_DOC,
        {"thinking": "medium"}, {"includeThoughts": True, "thinkingLevel": "HIGH"}),
    "gemini-2.5": gemini("gemini-2.5-pro", GEMINI_DOC, OFF, {"thinkingBudget": 1024}),
    "gemini-2.5-flash": gemini(
        "gemini-2.5-flash", "rig:gemini/turn_termination_matrix", OFF, {"thinkingBudget": 0}),
    "gemini-2.0": gemini(
        "gemini-2.0-flash", "pydantic-ai:test_google/test_google_model_iter_stream", ON, None),
    "mistral-models": Case(
        "mistralai/Devstral-Small", CHAT, "rig:mistral/agent_tool_sessions", {}, {}, call_id=NINE),
    "deepseek-v4": Case(
        "deepseek-v4-pro", CHAT, "NousResearch/hermes-agent#15228",
        {}, {}, answer={"reasoning_content": "So"}),
    "openai": Case(
        "chatgpt-4o-latest", CHAT, "openai-python: max_tokens is deprecated", LIMIT, NEWER_LIMIT,
        "https://api.openai.com"),
    "azure": Case(
        "prod", CHAT, "pydantic-ai:providers/azure.py", LIMIT, NEWER_LIMIT,
        f"{AZURE}/openai/v1/", "/openai/v1/chat/completions"),
    "azure-mistral": Case(
        "Mistral-Large-3", CHAT, "pydantic-ai:providers/azure.py", LIMIT, LIMIT,
        "https://r.services.ai.azure.com", "/openai/v1/chat/completions", call_id=NINE),
    "azure-resource": Case(
        "prod", RESPONSES, "pydantic-ai: recordings of /openai/v1/responses", ON, {},
        AZURE, "/openai/v1/responses", profile={"like_model": "gpt-4.1"}),
    "azure-deployment": Case(
        "prod", CHAT, "pydantic-ai:test_azure/test_azure_provider_call, and openai/lib/azure.py",
        LIMIT, NEWER_LIMIT, f"{AZURE}/openai/deployments/prod",
        "/openai/deployments/prod/chat/completions?api-version=2024-12-01-preview",
        key_header="api-key"),
    "google": gemini(
        "gemma-4", "google-genai: FunctionDeclaration.name", {}, None,
        base="https://generativelanguage.googleapis.com"),
    "deepseek": Case(
        "deepseek-flash", CHAT, "rig:deepseek/wire_shape_matrix/forced_tool_choice_*", ON | FORCED,
        {"thinking": {"type": "disabled"}} | FORCED, DEEPSEEK,
        later={"thinking": {"type": "enabled"}} | effort("medium"),
        answer={"reasoning_content": "So"}),
    "deepseek-text": Case(
        "deepseek-v4-flash", CHAT, "rig:deepseek/wire_shape_matrix", OFF,
        {"thinking": {"type": "disabled"}}, DEEPSEEK, answer={"reasoning_content": "So"}),
    "mistral": Case(
        "mistral-large-latest", CHAT, "rig:mistral/agent_tool_sessions",
        ON | LIMIT, {"stream_options": None} | LIMIT, MISTRAL, call_id=NINE),
    "mistral-reasoning": Case(
        "mistral-small-latest", CHAT, "pydantic-ai:test_thinking_wire_contract",
        ON, {"stream_options": None} | effort("high"), MISTRAL, call_id=NINE),
    "groq": Case(
        "openai/gpt-oss-120b", CHAT, "pydantic-ai:test_thinking_wire_contract",
        OFF, effort("low"), GROQ, "/openai/v1/chat/completions"),
    "groq-qwen": Case(
        "qwen/qwen3-32b", CHAT, "pydantic-ai:test_thinking_wire_contract",
        ON, effort("default"), GROQ, "/openai/v1/chat/completions"),
    "openrouter": Case(
        "openai/gpt-5.6", CHAT, "rig:openrouter/reasoning_tool_roundtrip, of an earlier model",
        {}, {}, "https://openrouter.ai/api/v1", "/api/v1/chat/completions"),
    "perplexity": Case(
        "sonar", CHAT, "rig:perplexity/streaming, which has no tools",
        {}, {"stream_options": None}, "https://api.perplexity.ai", "/chat/completions"),
    "copilot": Case(
        "gpt-4o", CHAT, "rig:copilot/streaming_tools",
        {}, {}, "https://api.githubcopilot.com", "/chat/completions"),
    "cloudflare-anthropic": Case(
        "claude-sonnet-5", MESSAGES, "developers.cloudflare.com/ai-gateway: Anthropic",
        {}, {"max_tokens": 32768}, f"{CLOUDFLARE}/anthropic", "/v1/a/g/anthropic/v1/messages"),
    "cloudflare-google": gemini(
        "gemini-2.5-flash", "developers.cloudflare.com/ai-gateway: Google AI Studio", {}, None,
        base=f"{CLOUDFLARE}/google-ai-studio",
        target="/v1/a/g/google-ai-studio/v1beta/models/{}:streamGenerateContent?alt=sse"),
}
# fmt: on
USUAL = {
    CHAT: ("/v1/chat/completions", "authorization"),
    RESPONSES: ("/v1/responses", "authorization"),
    MESSAGES: ("/v1/messages", "x-api-key"),
    GEMINI: ("/v1beta/models/{}:streamGenerateContent?alt=sse", "x-goog-api-key"),
}


async def converse(case):
    """The requests of a turn with a tool, and of the turn after it."""
    sent = []

    def provider(request):
        said = ANSWERS[case.dialect] if sent else calling(case.dialect, case.name)
        sent.append(request)
        return httpx.Response(200, json=whole_reply(case.dialect, said))

    async def execute(given, context):
        return "ok"

    async with httpx.AsyncClient(transport=httpx.MockTransport(provider)) as client:
        how = {"dialect": case.dialect, "profile": case.profile, "client": client}
        model = HttpModel(case.model, base_url=case.base, api_key="k", **how)
        options = ModelOptions(**case.options)
        tools = [Tool("3d", SCHEMA, execute)]
        result = await Agent(model, tools=tools, options=options).ask("Go")
        unforced = ModelOptions(**case.options | {"tool_choice": None})
        async for _ in Agent(model, tools=tools, options=unforced).send(result.session, "More"):
            pass
    return sent


def test_every_rule_has_a_case_that_it_applies_to():
    assert CASES.keys() - {"unknown"} == RULES.keys()
    for name, case in CASES.items():
        url = httpx.URL(case.base)
        rules = fitting_rules(url.host, url.path, case.model, case.dialect)
        assert name in (rules or ["unknown"])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_the_first_and_a_later_request(case):
    first, _, later = await converse(case)
    target, key_header = USUAL[case.dialect]
    for request, fields in ((first, case.sends), (later, case.later or case.sends)):
        body = json.loads(request.content)
        assert body == pinned(case, fields, request is first), case.source
        assert request.url.raw_path.decode() == (case.target or target).format(case.model)
        keys = [name for name, value in request.headers.items() if value in ("k", "Bearer k")]
        assert keys == [case.key_header or key_header]
        if case.dialect != CHAT:  # OpenAI's types lack what other servers add
            check_request(case.dialect, body)


@pytest.mark.parametrize(
    ("dialect", "model", "thinking", "key", "sent"),
    [
        (MESSAGES, "claude-sonnet-4-20250514", "low", "budget_tokens", 2048),
        (MESSAGES, "claude-opus-4-5@20251101", "max", "budget_tokens", 24576),
        (MESSAGES, "anthropic/claude-sonnet-4.5", 3000, "budget_tokens", 3000),
        (MESSAGES, "claude-sonnet-4-6", 3000, "budget_tokens", 3000),
        (MESSAGES, "claude-sonnet-4-6", "xhigh", "effort", "max"),
        (MESSAGES, "claude-opus-9", 30000, "effort", "high"),
        (CHAT, "anthropic/claude-haiku-4.5", "high", "reasoning_effort", "high"),
        (RESPONSES, "gpt-5.6", "minimal", "effort", "low"),
        (RESPONSES, "gpt-5.6", False, "effort", "none"),
        (RESPONSES, "gpt-5", "max", "effort", "high"),
        (GEMINI, "models/gemini-2.5-flash", "low", "thinkingBudget", 2048),
        (GEMINI, "gemini-2.5-pro", True, "thinkingBudget", -1),
        (GEMINI, "gemini-3.7-flash", "minimal", "thinkingLevel", "LOW"),
        (GEMINI, "gemini-flash-latest", 4000, "thinkingLevel", "MEDIUM"),
    ],
)
def test_thinking_becomes_the_nearest_that_the_model_takes(dialect, model, thinking, key, sent):
    assert values(body_of(dialect, [user()], model=model, thinking=thinking), key) == [sent]


@pytest.mark.parametrize(
    ("dialect", "model", "options", "is_sent"),
    [
        (CHAT, "m", ON, True),
        (CHAT, "gpt-4o", ON, True),
        (CHAT, "gpt-5-chat-latest", {}, True),
        (CHAT, "gpt-5-mini", OFF, False),
        (CHAT, "o3", {}, False),
        (CHAT, "gpt-5.4", ON, True),  # beside tools it gets no effort
        (CHAT, "gpt-5.6", {}, True),  # and this one gets `none`
        (RESPONSES, "gpt-5-codex", {}, False),
        (RESPONSES, "gpt-5.4", {}, True),
        (RESPONSES, "gpt-5.4", ON, False),
        (RESPONSES, "gpt-5.6", {}, False),
        (RESPONSES, "gpt-5.6", OFF, True),
        (RESPONSES, "gpt-5.6", {"extra": {"reasoning": {"effort": "none"}}}, True),
        (MESSAGES, "claude-haiku-4-5", {}, True),
        (MESSAGES, "claude-haiku-4-5", ON, False),
        (MESSAGES, "claude-sonnet-4-6", OFF, True),
        (MESSAGES, "claude-sonnet-4-6", ON, False),
        (MESSAGES, "claude-opus-4-7", OFF, False),
        (MESSAGES, "claude-opus-9", {}, False),
        (MESSAGES, "claude-opus-9", {"profile": {"sampling": "always"}}, True),
        (GEMINI, "gemini-3-flash", ON, True),
        (GEMINI, "m", OFF | {"profile": {"sampling": "if_thinking_off"}}, True),
        (GEMINI, "m", ON | {"profile": {"sampling": "unless_thinking"}}, False),
    ],
)
def test_sampling_is_left_out_where_it_is_refused(dialect, model, options, is_sent, caplog):
    """By OPENAI_TABLE, CLAUDE_TABLE and Anthropic's page on extended thinking."""
    warn_once.cache_clear()
    for _ in range(2):
        body = encode(dialect, [user()], model=model, temperature=0, top_p=0.5, **options).body
        assert values(body, "temperature", "top_p", "topP") == [0, 0.5] * is_sent
    assert caplog.text.count("left out") == (not is_sent)


def test_an_effort_that_we_do_not_know_is_passed_on():
    assert encode(CHAT, [user()], model="gpt-5", thinking="epic").body["reasoning_effort"] == "epic"


def test_a_rule_needs_the_whole_end_of_the_host():
    assert fitting_rules("api.mistral.ai.example", "", "m", CHAT) == []
    assert fitting_rules("notmistral.ai", "", "m", CHAT) == []


async def test_a_profile_of_ones_own_goes_over_the_table():
    own = Profile(like_host="api.mistral.ai", stream_options=True, path_prefix="/x", key_header="Y")
    _, _, later = await converse(Case("m", CHAT, "", {}, {}, profile=own))
    assert (later.url.path, later.headers["y"]) == ("/x/chat/completions", "k")
    sent = values(json.loads(later.content), "tool_call_id", "include_usage")
    assert sent == [NINE, True]


async def test_an_empty_name_leaves_the_table_out():
    own = Profile(like_model="", like_host="")
    first, *_ = await converse(Case("gpt-5", CHAT, "", LIMIT, {}, AZURE, profile=own))
    assert (first.url.path, json.loads(first.content)["max_tokens"]) == (USUAL[CHAT][0], 99)


async def test_a_base_urls_own_api_version_stands():
    first, *_ = await converse(
        Case("m", CHAT, "", {}, {}, f"{AZURE}/openai/deployments/m?api-version=1")
    )
    assert first.url.query == b"api-version=1"


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ({"stream_option": False}, "no key 'stream_option'"),
        ({"stream_options": "no"}, r"Expected `bool`, got `str` - at `\$.stream_options`"),
        ({"efforts": ["lo"]}, "Invalid enum value 'lo'"),
        ({"key_header": "a\r\nb"}, "key_header"),
        ({"path_prefix": "/../x"}, "path_prefix"),
        ({"api_version": "1&x=2"}, "api_version"),
        ({"like_model": "gtp-5-mini"}, "like_model: 'gtp-5-mini' is in no profile"),
        ({"like_host": "api.mistral.com"}, "like_host: 'api.mistral.com' is in no profile"),
        ("mistral", "not str"),
    ],
)
def test_a_mistake_in_a_profile_is_refused(profile, words):
    with pytest.raises(HarnessError, match=words):
        HttpModel("m", base_url="http://127.0.0.1", profile=profile)


def test_the_table_has_only_what_a_user_could_set():
    assert Profile.__annotations__.keys() - UNKNOWN.keys() == {"like_model", "like_host"}
    for profile in (UNKNOWN, *(rule.profile for rule in RULES.values())):
        assert checked_profile(profile).keys() == profile.keys()
