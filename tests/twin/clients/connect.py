"""An application's turn with `responses.connect()`: a tool call, and then the answer.

The SDK only yields events, so the application raises on those that report a failure. It has no
timeout and no retries. Run, this is a worker.
"""

import json

import httpx2
import openai

from tests.twin.clients import lines
from tests.twin.clients.python_sdks import KEY, PROMPT, TLS

LANE = "main"
PARAMETERS = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("account", "note")},
}
TOOLS = [{"type": "function", "name": "pay", "parameters": PARAMETERS, "strict": False}]


def ask(connection, say, **turn):
    """The response, or None if the socket closed cleanly before its end."""
    connection.response.create(model="m", tools=TOOLS, store=False, stream_id=LANE, **turn)
    for event in connection:
        if getattr(event, "stream_id", None) != LANE:
            continue
        match event.type:
            case "response.output_text.delta":
                say(event.delta)
            case "response.completed" | "response.incomplete":
                return event.response
            case "response.failed":
                raise RuntimeError(event.response.error.message)
            case "error":
                raise RuntimeError(event.error.message)
    return None


def converse(connection, say, tools_result):
    first = ask(connection, lambda _: None, input=PROMPT)
    results = []
    for item in first.output if first else ():
        if item.type == "function_call":
            say(f"pay({json.loads(item.arguments)})\n")
            result = {"type": "function_call_output", "call_id": item.call_id}
            results.append(result | {"output": tools_result})
    if results:
        ask(connection, say, input=results, previous_response_id=first.id)


def make(call):
    said, raised = [], None
    options = {"base_url": f"{call['url']}/v1", "http_client": httpx2.Client(verify=TLS)}
    try:
        with openai.OpenAI(api_key=KEY, **options) as client, client.responses.connect() as socket:
            converse(socket, said.append, call["follow_up"])
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
    return {"text": "".join(said), "raised": raised}


if __name__ == "__main__":
    lines.serve(make)
