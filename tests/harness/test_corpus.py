"""Each recorded stream gives the text, tool calls and usage that the official SDK gets from it."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

from lastword_auditor import StreamAuditor, Usage
from lastword_auditor.report import ANSWERS
from lastword_harness.content.messages import calls_of, text_of
from lastword_harness.models.base import ModelRequest, ToolSpec
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.codecs.gemini import NO_SIGNATURE
from tests.harness.replies import CHAT, GEMINI, MESSAGES, RESPONSES, SOURCE, calls, read, shown
from tests.support import shared
from tests.support.upstream import Reply, Upstream

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
HELLO = [{"role": "user", "content": "Hello"}]
SECRETS = re.compile(r'"(?:signature|thoughtSignature|encrypted_content|data)": "([^"]+)"')


def gives(text, calls, *usage):
    return {"text": text, "calls": calls, "usage": usage}


def item(name, price, description):
    return {"action": "add", "description": description, "itemid": f"{name}_001", "price": price}


ITEMS = [item("apple", 0.5, "Fresh red apple"), item("banana", 0.3, "Ripe yellow banana")]
# The SDK raises on these, or leaves arguments that are not JSON.
SDK_FAILS = {
    "openrouter-done-after-message-stop": gives(
        "A solar eclipse occurs when the Moon passes directly between the Earth and the Sun,",
        [],
        32,
        16,
        0,
        0,
    ),
    "copilot-raw-emits-required-zero-arg-tool": gives(
        "", [("call_REDACTED_1", "ping", {})], 57, 11, 0, 0
    ),
    "copilot-raw-followup-uses-tool-result-without": gives(
        'The harbor label is "crimson-harbor."', [], 67, 12, 0, 0
    ),
    "deepseek-length-in-arguments": gives("", [], 372, 24, 0, 256),
    "llamacpp-tool-call-cut-mid-arguments": gives("", [], 165, 20, 0, 164),
    "mistral-content-as-list": gives("2 + 2 = 4", [], 10, 46, 0, 0),
    "mistral-tool-call-no-index": gives(
        "", [("gSIMJiOkT", "weather", {"location": "San Francisco"})], 124, 22, 0, 0
    ),
    "openai-compatible-first-tool-index-1-edited": gives(
        "Reading it.", [("toolu_sanitized", "read_file", {"path": "a.txt"})], 0, 0, 0, 0
    ),
    "openrouter-tool-calls-hides-length": gives("", [], 101, 16, 0, 0),
    "openrouter-tool-calls-hides-max-output-tokens": gives("", [], 108, 16, 0, 0),
    "openrouter-web-search-annotations": gives(
        "The URL for Pydantic AI's GitHub repository is:  \n\n"
        "https://github.com/pydantic/pydantic-ai",
        [],
        2317,
        53,
        0,
        0,
    ),
    "writer-tool-call-request": gives(
        "",
        [
            (
                "chatcmpl-tool-a31f1a5690b14b7daf0e78d2a2d23da2",
                "get_weather",
                {"location": "Zakopane"},
            )
        ],
        194,
        22,
        0,
        0,
    ),
    "bedrock-reasoning-part-events": gives(
        "Sure! Here\u2019s a quick count:\n\n1  \n2  \n3  \n4  \n5", [], 75, 46, 0, 0
    ),
    "copilot-ids-rotate": gives(
        "There are **3** letter **“r”**s in **“strawberry.”**\n\n"
        "Breakdown: **s t r a w b e r r y**  \nYou can see **r** at positions **3, 8, and 9**.",
        [],
        19,
        105,
        0,
        0,
    ),
    "openai-cut-in-tool-call": gives("", [], 83, 16, 0, 0),
    "openai-resumed-no-created": gives("2 + 2 equals 4.", [], 15, 9, 0, 0),
    "llama-cpp-openai-responses-token-limit": gives("Once upon a time", [], 38, 4, 0, 37),
    "llama-cpp-openai-responses": gives("The capital of France is Paris.", [], 37, 8, 0, 36),
}
# The SDK misses partial arguments, Groq's own usage field, and items that the terminal leaves out.
SDK_MISSES = {
    "google-partial-args": {
        "calls": [("", "read_theme", {}), *(("", "read_screen", {"id": x}) for x in "ABC")]
    },
    "google-tool-call-arguments": {
        "calls": [("", "getWeather", {"location": x}) for x in ("Boston", "San Francisco")]
    },
    "google-tool-call-array-arguments-missing-terminal": {
        "calls": [("", "writeItems", {"operations": ITEMS})]
    },
    "groq-arguments-null": {
        "calls": [
            ("call_REDACTED_1", "lookup_harbor_label", {}),
            ("call_REDACTED_2", "lookup_orchard_label", {}),
        ]
    },
    "groq-web-search-tool": {"usage": (5003, 359, 0, 0)},
    "chatgpt-store-false-and-prompt-cache-fields": {"text": "CODEX-STORE-FALSE"},
    "chatgpt-tool-call-empty-final-output": {"calls": [("call_REDACTED_1", "ping", {})]},
}
# These ask the client for something other than a function call.
CANNOT_RUN = {
    "openai-apply-patch-call",
    "openai-apply-patch-tool-delete",
    "openai-client-shell-call",
    "openai-client-tool-search",
    "openai-custom-tool-edited",
    "openai-local-shell-call",
    "openai-mcp-approval-request",
}
# Its only answer is a hosted tool's image, which is dropped with the reasoning before it.
CANNOT_KEEP = {"openai-image-generation-tool"}


def from_chat(client):
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        whole = stream.until_done().current_completion_snapshot
    message, usage = whole.choices[0].message, whole.usage.model_dump() if whole.usage else {}
    details = usage.get("prompt_tokens_details") or {}
    return {
        "text": (message.content or "") + (message.refusal or ""),
        "calls": [
            (call.id, call.function.name, json.loads(call.function.arguments or "{}"))
            for call in message.tool_calls or ()
        ],
        "usage": counts(usage, "prompt_tokens", "completion_tokens")
        + counts(details, "cache_write_tokens", "cached_tokens"),
    }


def from_responses(client):
    with client.responses.stream(model="m", input="Hello") as stream:
        ends = [e for e in stream if e.type in ("response.completed", "response.incomplete")]
    whole = ends[-1].response
    parts = [part for item in whole.output if item.type == "message" for part in item.content]
    usage = whole.usage.model_dump() if whole.usage else {}
    return {
        "text": "".join(p.refusal if p.type == "refusal" else p.text for p in parts),
        "calls": [
            (item.call_id, item.name, json.loads(item.arguments or "{}"))
            for item in whole.output
            if item.type == "function_call"
        ],
        "usage": counts(usage, "input_tokens", "output_tokens")
        + counts(usage.get("input_tokens_details") or {}, "cache_write_tokens", "cached_tokens"),
    }


def from_messages(client):
    with client.beta.messages.stream(model="m", messages=HELLO, max_tokens=9) as stream:
        whole = stream.get_final_message()
    usage = whole.usage.model_dump()
    return {
        "text": "".join(block.text for block in whole.content if block.type == "text"),
        "calls": [(b.id, b.name, b.input) for b in whole.content if b.type == "tool_use"],
        "usage": counts(usage, "input_tokens", "output_tokens")
        + counts(usage, "cache_creation_input_tokens", "cache_read_input_tokens"),
    }


def from_gemini(client):
    """This SDK accumulates nothing: its chunks' texts and calls are joined here."""
    chunks = list(client.models.generate_content_stream(model="m", contents="Hello"))
    found = [call for chunk in chunks for call in chunk.function_calls or ()]
    usage = {}
    for chunk in chunks:
        usage |= chunk.usage_metadata.model_dump(exclude_none=True) if chunk.usage_metadata else {}
    return {
        "text": "".join(chunk.text or "" for chunk in chunks),
        "calls": [(call.id or "", call.name, call.args or {}) for call in found],
        "usage": (
            *counts(usage, "prompt_token_count", "candidates_token_count"),
            0,
            usage.get("cached_content_token_count", 0),
        ),
    }


def counts(usage, *names):
    return tuple(usage.get(name) or 0 for name in names)


@pytest.fixture(scope="module")
def by_sdk():
    with (
        Upstream() as up,
        openai.OpenAI(base_url=up.url, api_key="unused", max_retries=0) as gpt,
        anthropic.Anthropic(base_url=up.url, api_key="unused", max_retries=0) as claude,
        genai.Client(api_key="unused", http_options={"base_url": up.url}) as gemini,
    ):
        readers = {
            CHAT: (from_chat, gpt),
            RESPONSES: (from_responses, gpt),
            MESSAGES: (from_messages, claude),
            GEMINI: (from_gemini, gemini),
        }

        def accumulate(recording):
            up.script(Reply([recording.body], framing="eof"))
            reader, client = readers[recording.dialect]
            return reader(client)

        yield accumulate


def reported(recording):
    """The provider's own counts, which are all that an SDK has."""
    auditor = StreamAuditor(recording.dialect)
    auditor.feed(recording.body)
    usage = asdict(auditor.finish().usage or Usage())
    return counts(usage, "input_tokens", "output_tokens", "cache_write_tokens", "cache_read_tokens")


@pytest.mark.parametrize("recording", [*shared.corpus(), *shared.captures()])
def test_a_recording_gives_what_the_sdk_accumulates(recording, by_sdk):
    reply, deltas = read(recording.dialect, recording.body)
    ours = {"text": text_of(reply.parts), "calls": calls(reply), "usage": reported(recording)}
    name, outcome = Path(recording.name).stem, getattr(recording, "outcome", None)
    if name in CANNOT_RUN:
        assert (reply.outcome, reply.parts) == ("invalid", ())
        assert "can't run" in reply.failure.message
    elif name in CANNOT_KEEP:
        assert (reply.outcome, reply.parts) == ("invalid", ())
    elif outcome and outcome not in ANSWERS:
        assert (reply.outcome, reply.parts) == (outcome, ())
    else:
        assert (reply.failure, reply.outcome) == (None, outcome or reply.outcome)
        assert ours == (SDK_FAILS.get(name) or by_sdk(recording) | SDK_MISSES.get(name, {}))
        assert shown(deltas, "text") == ours["text"]
        assert shown(deltas, "thinking").split() == reply.thinking.split()


@pytest.mark.parametrize("recording", [*shared.corpus(), *shared.captures()])
@pytest.mark.slow
def test_a_recordings_native_data_goes_back_whole(recording):
    codec = CODECS[recording.dialect]

    def encode(messages):
        request = ModelRequest(messages=messages, tools=[ToolSpec("f", "", {})])
        return codec.encode(request, "m", SOURCE)

    reply, _ = read(recording.dialect, recording.body, encode(HELLO).prefix, trust_done=True)
    parts = [
        part | {"id": f"ours{at}"} if part["type"] == "tool_use" else part
        for at, part in enumerate(reply.parts)
    ]
    results = [
        {"type": "tool_result", "toolUseId": call["id"], "name": call["name"], "content": "ok"}
        for call in calls_of(parts)
    ]
    said = {"role": "assistant", "content": parts, "outcome": reply.outcome}
    said |= {"native": reply.native} if reply.native else {}
    history = json.loads(json.dumps([*HELLO, said, {"role": "tool", "content": results}]))
    sent = json.dumps(encode(history).body)
    if reply.outcome in ("completed", "tool_use", "paused"):
        assert SECRETS.findall(json.dumps(reply.native)) == [
            found for found in SECRETS.findall(sent) if found != NO_SIGNATURE
        ]
    if recording.dialect != GEMINI:
        assert all(sent.count(f'"{call["id"]}"') == 2 for call in calls_of(parts))
