"""Tools from an MCP server. With `serve`, this file is that server. It needs the mcp extra."""

import sys

from mcp.server import MCPServer

from lastword_harness import Agent, McpServer
from lastword_harness.testing import Say, ScriptedModel


def serve() -> None:
    server = MCPServer("calculator")

    @server.tool()
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        return a * b

    server.run()


def ask() -> None:
    model = ScriptedModel(Say(calls=[("multiply", {"a": 6, "b": 7})]), "That is the product.")
    agent = Agent(model, tools=[McpServer(command=[sys.executable, __file__, "serve"])])
    result = agent.ask_sync("What is 6 times 7?")
    print("The server said:", result.session["messages"][2]["content"])


if sys.argv[1:] == ["serve"]:
    serve()
else:
    ask()
