"""`lastword serve`."""

import argparse
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from lastword.cli.preflight import check, keep_token, prepare
from lastword.process import server
from lastword.runtime.auth.tokens import access_tokens
from lastword.settings import Settings, SettingsError, load_settings
from lastword.settings.fields import DEFAULT_SEGMENTS
from lastword.settings.schema import DEFAULT_UPSTREAM, MODES
from lastword.settings.sources import settings_file

BAD_SETTINGS, CANNOT_LISTEN = 2, 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Flags beat LASTWORD_* variables, which beat all of the file."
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
    add("--mode", metavar="|".join(MODES), help="how replies are delivered (default: guard)")
    add(
        "--idle-timeout",
        metavar="SECONDS",
        help="how long an upstream may be silent (default: 600)",
    )
    add("--retries", metavar="N", help="further tries (default: 2 in rescue and hold, else 0)")
    add("--model", metavar="UPSTREAM/MODEL", help="host a plain agent on this model at /api/chat")
    add("--database", metavar="URL", help="sqlite:///FILE or postgresql://… (default: lastword.db)")
    add(
        "--open-access",
        action="store_const",
        const=True,
        help="ask for no token: whoever reaches the port can read the data and spend the keys",
    )
    add("--workers", metavar="N", help="how many processes serve (default: 1)")


def run(args: argparse.Namespace) -> int:
    try:
        settings = read_settings(args)
        warnings = prepare(settings)
    except SettingsError as error:
        say(*str(error).splitlines())
        return BAD_SETTINGS
    try:
        listener = server.listen(settings)
    except OSError as error:
        say(f"can't listen on {settings.host} port {settings.port}: {error.strerror}")
        return CANNOT_LISTEN
    # A file that has gone by the time of a reload is a mistake, and no empty one.
    args.config = settings_file(args.config, os.environ)
    with listener:
        _announce(settings, listener.getsockname()[1])
        say(*(f"warning: {warning}" for warning in warnings))
        server.serve(settings, listener, partial(_reread, args))
    return 0


def read_settings(args: argparse.Namespace) -> Settings:
    return load_settings(flags_in(args), os.environ)


def flags_in(args: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key, value in vars(args).items() if key != "run"}


def _reread(args: argparse.Namespace) -> tuple[Settings, list[str]]:
    return (settings := read_settings(args)), check(settings) + keep_token(settings)


def own_origin(settings: Settings, port: int) -> str:
    scheme, host = "https" if settings.tls_cert_file else "http", settings.host
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _announce(settings: Settings, port: int) -> None:
    origin = own_origin(settings, port)
    say(f"listening on {origin}, in {settings.mode} mode")
    origin += settings.root_path
    for name in settings.upstreams:
        upstream = settings.upstream(name)
        mode = "" if upstream.mode == settings.mode else f", in {upstream.mode} mode"
        if name != DEFAULT_UPSTREAM:
            say(f"  {origin}/{name} -> {upstream.base_url}{mode}")
            continue
        say(f"  {origin}/v1 -> {upstream.base_url}/v1{mode}")
        if upstream.base_url.rpartition("/")[2] in DEFAULT_SEGMENTS:
            say("warning: the default upstream gets the whole path, so leave /v1 out of its URL")
    if settings.agents:
        say(f"  {origin}/chat and {origin}/api/chat -> agents: {', '.join(settings.agents)}")
    with suppress(ValueError):  # a warning follows
        say(_way_in(settings, origin))


def _way_in(settings: Settings, origin: str) -> str:
    page = origin.replace("//0.0.0.0:", "//localhost:").replace("//[::]:", "//localhost:") + "/"
    if not (tokens := access_tokens(settings)):
        return f"the status page is at {page}, and access is open"
    if sys.stderr.isatty():  # anything else may be a log
        return f"open the status page: {page}#token={tokens[0]}"
    return f"the status page is at {page}. `lastword token` prints the token that it asks for"


def say(*lines: str) -> None:
    for line in lines:
        with suppress(OSError):  # such as a full disk, which the relay does not need
            print(f"lastword: {line}", file=sys.stderr, flush=True)
