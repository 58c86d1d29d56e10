"""`lastword check`. It takes the flags of `serve`, and neither listens nor opens the database."""

import argparse
import os
from collections.abc import Sequence

import httpx

from lastword.cli import preflight
from lastword.cli.serve import BAD_SETTINGS, add_arguments, own_origin, read_settings, say
from lastword.net.transport import make_ssl_context
from lastword.net.transport.proxy_rules import proxy_for
from lastword.settings import Settings, SettingsError

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    try:
        settings = read_settings(args)
        warnings = preflight.check(settings)
    except SettingsError as error:
        say(*str(error).splitlines())
        return BAD_SETTINGS
    print("The settings are valid.", *_upstreams(settings), *_agents(settings), sep="\n")
    say(*(f"warning: {warning}" for warning in warnings))
    return 0


def _upstreams(settings: Settings) -> list[str]:
    origin = own_origin(settings, settings.port)
    rows = [("upstream", "base_url for clients", "relayed to", "mode", "retries")]
    for name in settings.upstreams:
        upstream = settings.upstream(name)
        base_url = origin + settings.base_path(name)
        retries = upstream.retries_in(upstream.mode)
        rows.append((name, base_url, upstream.base_url, upstream.mode, str(retries)))
    return [*_table(rows), *_proxies(settings), *_guessed_versions(settings)]


def _proxies(settings: Settings) -> list[str]:
    """They come from the environment, so no settings file shows them."""
    behind: dict[str, list[str]] = {}
    for name in settings.upstreams:
        upstream = settings.upstream(name)
        if proxy := proxy_for(httpx.URL(upstream.base_url), make_ssl_context(upstream.ca_file)):
            words = f"{proxy.url}, with a password" if proxy.auth else str(proxy.url)
            behind.setdefault(words, []).append(name)
    lines = [f"Through the proxy {proxy}: {', '.join(names)}." for proxy, names in behind.items()]
    return ["", *lines] if lines else []


def _guessed_versions(settings: Settings) -> list[str]:
    names = [
        name
        for name, upstream in settings.upstreams.items()
        if not upstream.dialect and settings.base_path(name).endswith("/v1")
    ]
    note = (
        f"With no dialect set ({', '.join(names)}), the /v1 is for OpenAI's SDKs. Those of "
        "Anthropic, Gemini, Bedrock, Ollama and Cohere need the URL without it."
    )
    return ["", note] if names else []


def _agents(settings: Settings) -> list[str]:
    if not settings.agents:
        return []
    from lastword.runtime.agents.loading import load_agents
    from lastword_harness.tools.base import ToolSource

    rows = [("agent", "model", "tools")]
    for name, hosted in load_agents(settings, os.environ).items():
        agent = hosted.agent
        tools = [tool.name for tool in agent.declared_tools]
        if servers := sum(isinstance(tool, ToolSource) for tool in agent.tools):
            tools.append(f"and MCP servers ({servers}, not contacted)")
        rows.append(
            (name, str(hosted.target or type(agent.model).__name__), ", ".join(tools) or "none")
        )
    return _table(rows)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
