"""The clients, pinned and unmodified, each with the retries that it has by default."""

from dataclasses import replace

from tests.twin.clients import agents, workers
from tests.twin.clients.sdks import CLIENTS as SDKS
from tests.twin.clients.turn import NOTE, Client, Tool

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic-messages"
GEMINI, INTERACTIONS = "gemini", "gemini-interactions"
PAY = Tool("pay", {"account": "A-17", "note": "only after 1 May"})


def _sdks():
    for sdk in SDKS:
        yield (
            f"{sdk.language.lower()}/{sdk.package}/{sdk.dialect}",
            Client(
                workers.Python if sdk.language == "Python" else workers.Node,
                sdk.package,
                sdk.dialect,
                always_streams=False,
                follows_up=sdk.dialect in (RESPONSES, INTERACTIONS),
                resumes=sdk.package.endswith("genai"),
            ),
        )


def _frameworks():
    for package, tool, dialects in [
        ("langchain-openai", PAY, (CHAT, RESPONSES)),
        ("langchain-anthropic", PAY, (MESSAGES,)),
        ("openai-agents", PAY, (CHAT, RESPONSES)),
        ("pydantic-ai-slim", PAY, (CHAT, RESPONSES, MESSAGES, GEMINI)),
        ("litellm", None, (CHAT, MESSAGES, GEMINI)),
    ]:
        for dialect in dialects:
            yield f"{package}/{dialect}", Client(workers.Frameworks, package, dialect, tool)
    for dialect in workers.BehindLiteLLM.MODELS:
        yield f"litellm-proxy/{dialect}", Client(workers.BehindLiteLLM, "litellm", dialect)


def _agent(package, dialect, tool, **arguments):
    runner = agents.CodingAgent if package in agents.SET_UPS else agents.OpenCode
    return Client(runner, package, dialect, Tool(tool, arguments))


HTTP_CLIENTS = {
    **dict(_sdks()),
    **dict(_frameworks()),
    "claude-code": _agent("@anthropic-ai/claude-code", MESSAGES, "Read", file_path=NOTE),
    "codex": _agent("@openai/codex", RESPONSES, "exec_command", cmd=f"cat {NOTE}"),
    "gemini-cli": _agent("@google/gemini-cli", GEMINI, "read_file", file_path=NOTE),
    f"opencode/{MESSAGES}": _agent("opencode-ai", MESSAGES, "read", filePath=NOTE),
    f"opencode/{CHAT}": _agent("opencode-ai", CHAT, "read", filePath=NOTE),
    "java": Client(workers.Java, "HttpClient", CHAT, always_streams=False),
    "go": Client(workers.Go, "net/http", CHAT, always_streams=False),
    "browser": Client(workers.Browser, "fetch", CHAT, always_streams=False),
}
SOCKET_CLIENTS = {
    "python/openai/websocket": Client(workers.Connect, "openai", RESPONSES, PAY, uses_socket=True),
    "openai-agents/websocket": replace(
        HTTP_CLIENTS[f"openai-agents/{RESPONSES}"], uses_socket=True
    ),
    "codex/websocket": replace(HTTP_CLIENTS["codex"], uses_socket=True),
}
CLIENTS = HTTP_CLIENTS | SOCKET_CLIENTS
