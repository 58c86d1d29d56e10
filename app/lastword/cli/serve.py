"""`lastword serve`."""

import argparse
import os
import sys

import httpx

from lastword import server
from lastword.settings import Settings, SettingsError, load_settings
from lastword.settings.checks import find_surprises
from lastword.settings.fields import DEFAULT_SEGMENTS
from lastword.settings.schema import DEFAULT_UPSTREAM, MODES
from lastword.settings.sources import misspelt_variables
from lastword.transport import make_ssl_context, open_transport

BAD_SETTINGS, CANNOT_LISTEN = 2, 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Flags beat LASTWORD_* variables, which beat the file. No file is needed."
    add = parser.add_argument
    add("--config", metavar="FILE", help="a settings file (default: ./lastword.toml, if it exists)")
    add("--host", help="the address to listen on (default: 127.0.0.1)")
    add("--port", help="the port to listen on, or 0 for any free one (default: 8080)")
    add(
        "--upstream",
        metavar="[NAME=]URL",
        action="append",
        help="relay /NAME/… to URL; with no name, relay /v1/… and /v1beta/… (repeatable)",
    )
    add("--mode", metavar="|".join(MODES), help="how replies are delivered (default: observe)")
    add(
        "--idle-timeout",
        metavar="SECONDS",
        help="how long an upstream may be silent (default: 600)",
    )
    add("--retries", metavar="N", help="how often a failed reply is tried again (default: 0)")
    add("--workers", metavar="N", help="how many processes serve (default: 1)")


def run(args: argparse.Namespace) -> int:
    flags = {key: value for key, value in vars(args).items() if key != "run"}
    try:
        settings = load_settings(flags, os.environ)
        _check_proxies(settings)
    except SettingsError as error:
        _say(*str(error).splitlines())
        return BAD_SETTINGS
    try:
        listener = server.listen(settings)
    except OSError as error:
        _say(f"can't listen on {settings.host} port {settings.port}: {error.strerror}")
        return CANNOT_LISTEN
    with listener:
        _announce(settings, listener.getsockname()[1])
        server.serve(settings, listener)
    return 0


def _check_proxies(settings: Settings) -> None:
    """Here a mistake is one clear line. In a worker it would be a traceback."""
    for upstream in settings.upstreams.values():
        try:
            open_transport(httpx.URL(upstream.base_url), make_ssl_context(None))
        except ValueError as error:
            raise SettingsError(str(error)) from None


def _announce(settings: Settings, port: int) -> None:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    origin = f"http://{host}:{port}"
    _say(f"listening on {origin}, in {settings.mode} mode")
    for name, upstream in settings.upstreams.items():
        if name != DEFAULT_UPSTREAM:
            _say(f"  {origin}/{name} -> {upstream.base_url}")
            continue
        _say(f"  {origin}/v1 -> {upstream.base_url}/v1")
        if upstream.base_url.rpartition("/")[2] in DEFAULT_SEGMENTS:
            _say("warning: the default upstream gets the whole path, so leave /v1 out of its URL")
    warnings = (*misspelt_variables(os.environ), *find_surprises(settings, os.environ))
    _say(*(f"warning: {warning}" for warning in warnings))


def _say(*lines: str) -> None:
    for line in lines:
        print(f"lastword: {line}", file=sys.stderr, flush=True)
