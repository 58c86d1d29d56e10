"""The access tokens that Lastword makes, and the one that it keeps if none is configured."""

import os
import re
import secrets
from pathlib import Path

from lastword.settings import Settings
from lastword.settings.fields import to_token
from lastword.settings.text_files import read_secret

# By this a token is known as ours, and kept from providers, long after it was retired.
PREFIX = "lwt_"
MADE_TOKEN = re.compile(rb"%b[0-9a-f]{16}" % PREFIX.encode())


def new_token() -> str:
    return PREFIX + secrets.token_hex(24)


def access_tokens(settings: Settings) -> list[str]:
    """Those that let one in. Raises `ValueError` if Lastword's own can't be kept."""
    if settings.access_tokens or settings.is_open:
        return [token.get_secret_value() for token in settings.access_tokens]
    path = token_file(settings)
    try:
        _keep_one_in(path)
        return [to_token(read_secret(path).split()[0]).get_secret_value()]
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"no token can be kept in {path}: {why}") from None


def token_file(settings: Settings) -> Path:
    """Beside the SQLite file, or where that would be."""
    url = settings.database.get_secret_value()
    if url.startswith("sqlite:///"):
        return Path(url.removeprefix("sqlite:///")).with_suffix(".token")
    return settings.folder / "lastword.token"


def _keep_one_in(path: Path) -> None:
    if not (path.exists() and path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Appended, so that processes which start together all read the same first line.
        with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{new_token()}\n")
    if path.stat().st_mode & 0o077:  # as a backup or a volume may have left it
        path.chmod(0o600)
