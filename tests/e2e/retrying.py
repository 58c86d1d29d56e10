"""Replies and requests that the tests of retries and of failover share."""

import json

from tests.e2e.conftest import ANSWER, JSON, event
from tests.support.upstream import Reply

MODES = ("observe", "guard", "rescue", "hold")
PREAMBLE = event({"choices": [{"index": 0, "delta": {"role": "assistant"}}]})
GOOD = Reply([PREAMBLE, *ANSWER])
WHOLE = b"".join(GOOD.chunks)
EFFECTS = [
    ("openai-responses", {"background": True}),
    ("openai-responses", {"conversation": "conv_1"}),
    ("openai-responses", {"tools": [{"type": "mcp"}]}),
    ("anthropic-messages", {"mcp_servers": [{"name": "crm"}]}),
    ("anthropic-messages", {"container": "container_1"}),
    ("gemini", {"tools": [{"mcpServers": [{"name": "crm"}]}]}),
]


def failure(status, headers=None, **error):
    return Reply([json.dumps({"error": error})], status=status, headers=JSON | (headers or {}))
