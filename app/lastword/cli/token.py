"""`lastword token`. It takes the flags of `serve`, to find the same settings and data."""

import argparse

from lastword.auth.tokens import access_tokens, new_token, token_file
from lastword.cli import serve
from lastword.cli.serve import BAD_SETTINGS, read_settings, say
from lastword.settings import SettingsError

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
        settings = read_settings(args)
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
        say(f"made {path}. A server that runs in another folder has a token of its own")
    print(tokens[0])
    return 0
