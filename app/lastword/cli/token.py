"""`lastword token`. It takes the flags of `serve`, to find the same settings and data."""

import argparse
import os

from lastword.cli import serve
from lastword.cli.serve import BAD_SETTINGS, flags_in, say
from lastword.runtime.auth.tokens import access_tokens, new_token, token_file
from lastword.settings import SettingsError
from lastword.settings.sources import load_unchecked

NO_TOKEN = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--new", action="store_true", help="make one for the setting access_tokens, and keep none"
    )
    serve.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if vars(args).pop("new"):
        print(new_token())
        return 0
    try:
        settings = load_unchecked(flags_in(args), os.environ)
        path = token_file(settings)
        is_first = not (settings.access_tokens or path.exists())
        tokens = access_tokens(settings)
    except (SettingsError, ValueError, OSError) as error:
        say(*str(error).splitlines())
        return BAD_SETTINGS
    if not tokens:
        say("open_access is on, so there is no token, and none is needed")
        return NO_TOKEN
    if is_first:
        say(f"made {path}. A server in another folder, or with access_tokens, will refuse it")
    print(tokens[0])
    return 0
