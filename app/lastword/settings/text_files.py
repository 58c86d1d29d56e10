"""Text files as people name and save them, and secrets as Docker and Kubernetes mount them."""

import codecs
import json
import os
from collections.abc import Mapping
from pathlib import Path

MAX_SECRET_BYTES = 1 << 20


def expand_home(path: str | Path) -> Path:
    """As a shell does, it leaves a `~name` that is no user's. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def to_utf8(data: bytes) -> bytes:
    """Undo what Windows editors and PowerShell's `>` do: a BOM, or UTF-16 with or without one."""
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):  # left as it is, so that its reader can name a bad byte
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(encoding, errors="replace").encode()


def to_text(data: bytes) -> str:
    """With Unix line ends. Raises `UnicodeDecodeError`."""
    return to_utf8(data).decode().replace("\r\n", "\n").replace("\r", "\n")


def read_secret(path: Path) -> str:
    """Raises `ValueError`. An empty file is a mistake, or a lost token would open the door."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SECRET_BYTES + 1)
        secret = to_utf8(data).decode().strip()
    except OSError as error:
        why = error.strerror
    except UnicodeDecodeError:
        why = "it is not text"
    else:
        if secret and len(data) <= MAX_SECRET_BYTES:
            return secret
        why = "it is over 1 MiB" if secret else "it is empty"
    raise ValueError(f"expected a secret in the file {path}: {why}")


def secret_in(environ: Mapping[str, str], variable: str) -> str | None:
    """The variable's value, or else what is in the file that `VARIABLE_FILE` names."""
    if value := environ.get(variable, "").strip():
        return value
    path = environ.get(f"{variable}_FILE", "").strip()
    return read_secret(expand_home(path)) if path else None
