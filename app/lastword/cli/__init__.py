"""The `lastword` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(args) -> exit code`. Only
the one that was asked for is imported, so `lastword audit` never waits for a web framework.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from lastword.process import hangups

COMMANDS = {
    "serve": "Relay requests to LLM providers, and audit every reply.",
    "check": "Validate the settings, load the agents, and print each upstream's base_url.",
    "token": "Print the access token, for the pages and the API.",
    "audit": "Give the verdict on captured replies.",
    "drill": "Run a stand-in provider that breaks on request.",
    "demo": "Send mixed traffic through the proxy and show the verdicts. Needs no key.",
}
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    is_server = argv is None and words[:1] == ["serve"]
    if is_server:  # before its imports, which take a while
        hangups.hold()
    parser = argparse.ArgumentParser(
        prog="lastword", description="Did the model get its last word?"
    )
    parser.add_argument(
        "--version", action="version", version=f"lastword {metadata.version('lastword')}"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words or ["--help"])
    if is_server:
        from lastword.records.standard_output import keep_for_log

        keep_for_log()
    try:
        return int(args.run(args))
    except KeyboardInterrupt:
        return INTERRUPTED
