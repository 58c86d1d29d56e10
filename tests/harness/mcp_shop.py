"""A real MCP server: over stdio, or over streamable HTTP on an inherited socket."""

import asyncio
import base64
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import Response

NAMES = ["add", "pid", "whoami", "fail", "picture", "data", "die", "meet", "hang", "a.b", "a_b"]
TOOLS = [
    types.Tool(name=n, description=f"Does {n}.", input_schema={"type": "object"}) for n in NAMES
]
TOOLS[0].input_schema["required"] = ["a", "b"]
meeting = asyncio.Barrier(2)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    more = str(start + 4) if start + 4 < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start : start + 4], next_cursor=more)


def say(text, *others, **fields):
    return types.CallToolResult(content=[types.TextContent(text=str(text)), *others], **fields)


def all_it_was_given(request, is_error):
    if request:
        words = f"{request.url.query} {dict(request.headers)}"
    else:
        words = " ".join(value for name, value in os.environ.items() if name.startswith("SHOP"))
        print(words, file=sys.stderr, flush=True)
    blob = base64.b64encode(words.encode()).decode()
    held = types.BlobResourceContents(uri="shop://a", blob=blob, mime_type="text/plain")
    return say(words, types.EmbeddedResource(resource=held), is_error=is_error)


def die(log):
    with Path(log).open("a") as file:
        file.write("called\n")
    os._exit(1)


async def call_tool(context, params):
    given = params.arguments
    match params.name:
        case "add":
            return say(given["a"] + given["b"])
        case "pid":
            return say(os.getpid())
        case "whoami" if given.get("fully"):
            return all_it_was_given(context.request, given.get("fails", False))
        case "whoami" if context.request:
            return say(context.request.headers["x-user"])
        case "whoami":
            return say(f"{os.environ['SHOP_USER']} in {Path.cwd().name}")
        case "fail":
            return say("Out of stock.", is_error=True)
        case "picture" if "blob" in given:
            held = types.BlobResourceContents(uri="shop://a", blob=given["blob"])
            return say("Here.", types.EmbeddedResource(resource=held))
        case "data" if "length" in given:
            return say("é" * given["length"])
        case "picture":
            note = types.TextResourceContents(uri="shop://note", text="A note.")
            return say(
                "Here.",
                types.ImageContent(data="AAAA", mime_type="image/png"),
                types.EmbeddedResource(resource=note),
                types.ResourceLink(name="more", uri="shop://more"),
            )
        case "data":
            return types.CallToolResult(content=[], structured_content={"n": 1})
        case "die":
            die(given["log"])
        case "meet":
            await meeting.wait()
        case "hang":
            await asyncio.Event().wait()
    return say(params.name)


def with_handshake_at_old(app):
    """At `/old` it refuses the 2026 protocol, as older servers do, so the client gets a session."""

    async def route(scope, receive, send):
        if scope.get("path") != "/old":
            await app(scope, receive, send)
        elif dict(scope["headers"]).get(b"mcp-protocol-version", b"") >= b"2026":
            await Response(status_code=400)(scope, receive, send)
        else:
            await app(scope | {"path": "/mcp"}, receive, send)

    return route


async def main():
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 1:
        app = with_handshake_at_old(server.streamable_http_app())
        config = uvicorn.Config(app, log_level="critical")
        await uvicorn.Server(config).serve([socket.socket(fileno=int(sys.argv[1]))])
    else:
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
