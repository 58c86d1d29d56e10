"""The SDKs, a call by one of them, and what its application saw. Run, it is a worker."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field

from tests.support import node
from tests.support.service import PATIENCE
from tests.twin.clients import lines, python_sdks

FIRST_DIALECTS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")


@dataclass(frozen=True)
class Sdk:
    language: str
    package: str
    dialect: str  # the drill's name for it

    def __str__(self):
        return f"{self.language}-{self.package}-{self.dialect}"


def _clients(language, *packages):
    return [Sdk(language, *pair) for pair in zip(packages, FIRST_DIALECTS, strict=True)]


OFFICIAL = [
    *_clients("Python", "openai", "openai", "anthropic", "google-genai"),
    *_clients("Node", "openai", "openai", "@anthropic-ai/sdk", "@google/genai"),
]
VERCEL = _clients("Node", "ai", "ai", "ai", "ai")
PYTHON = [Sdk("Python", *pair) for pair in python_sdks.ASKERS]
# Those of the clouds' endpoints, of Ollama and Cohere, and of OpenAI's and Google's other APIs.
FURTHER = [client for client in PYTHON if client not in OFFICIAL]
CLIENTS = OFFICIAL + VERCEL + FURTHER
DIALECTS = tuple(dict.fromkeys(client.dialect for client in CLIENTS))


@dataclass(frozen=True)
class Call:
    client: Sdk
    url: str
    headers: dict
    streamed: bool = True
    sdk_retries: bool = False  # the SDK's default number, or none
    timeout: float | None = PATIENCE  # as the SDK understands it, or its default
    follow_up: str | None = None  # a second question, which refers to the first reply
    # Only the Python SDKs heed these.
    model: str = "drill"
    tool: bool = False


@dataclass(frozen=True)
class Seen:
    text: str
    raised: str | None
    # Only `ai` has these: what its `onError` was given, and whether `await result.text` threw.
    reported: list = field(default_factory=list)
    text_rejected: bool = False
    # Only the Python SDKs have this: errors that came as ordinary events.
    yielded: list = field(default_factory=list)

    @property
    def errors(self):
        return "\n".join(filter(None, [*self.reported, *self.yielded, self.raised]))


def wishes(**values):
    """`retry_after=1` becomes the header `x-drill-retry-after: 1`."""
    return {f"x-drill-{name.replace('_', '-')}": str(value) for name, value in values.items()}


def make_all(calls):
    """Makes a dict of calls concurrently, and gives what each saw under the same key."""
    in_node = [key for key, call in calls.items() if call.client.language == "Node"]
    in_python = {key: call for key, call in calls.items() if key not in in_node}
    sent = "".join(f"{n} {json.dumps(asdict(calls[key]))}\n" for n, key in enumerate(in_node))
    with warnings.catch_warnings(), ThreadPoolExecutor(32) as pool:
        warnings.filterwarnings("ignore", ".*is not a valid FinishReason")
        from_python = pool.map(python_sdks.make, in_python.values())
        answers = (line.split(" ", 1) for line in node.output("sdk-calls.js", sent).splitlines())
        results = {in_node[int(number)]: json.loads(answer) for number, answer in answers}
        results |= zip(in_python, from_python, strict=True)
    return {key: Seen(**results[key]) for key in calls}


if __name__ == "__main__":
    lines.serve(lambda call: python_sdks.make(Call(**call | {"client": Sdk(**call["client"])})))
