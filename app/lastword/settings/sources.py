"""Flags beat `LASTWORD_*` variables, which beat the file. A mistake is told by key and source."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lastword.settings.checks import find_mistakes
from lastword.settings.schema import DEFAULT_UPSTREAM, Policy, Settings
from lastword.settings.text_files import expand_home, read_secret, to_text
from lastword.settings.variables import KUBERNETES_LINK, PREFIX, misspelt_variables

DEFAULT_FILE = Path("lastword.toml")
MAX_FILE_BYTES = 4 << 20
TABLES = frozenset({"upstreams", "agents"})  # these have no variable of their own
_KEYS = (Settings.model_fields.keys() - TABLES) | {"upstream", "config"}
_VARIABLES = frozenset(PREFIX + key.upper() for key in _KEYS)
_SECRET_FILES = {
    "access_tokens": "access_tokens_file",
    "jwt_secret": "jwt_secret_file",
    "database": "database_url_file",
}


class SettingsError(Exception):
    """One line for each mistake."""


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    """`flags` has the settings' keys, and also `config` (a path) and `upstream` (a list)."""
    settings = load_unchecked(flags, environ)
    path = settings_file(flags.get("config"), environ) or DEFAULT_FILE
    if mistakes := [f"{path}: {mistake}" for mistake in find_mistakes(settings, environ)]:
        raise SettingsError("\n".join(mistakes))
    return settings


def load_unchecked(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    """Each setting is valid, but they need not fit each other, and no key need be set."""
    flags = {key: value for key, value in flags.items() if value is not None}
    variables = _read_variables(environ)
    variables.pop("config", None)
    found = settings_file(flags.pop("config", None), environ)
    path = found or DEFAULT_FILE

    layers = _Layers(_read_file(path) if found else {}, str(path))
    for key, value in variables.items():
        layers.set(key, value, PREFIX + key.upper())
    for key, value in flags.items():
        layers.set(key, value, "--" + key.replace("_", "-"))
    for key, file_key in _SECRET_FILES.items():
        layers.set_from_file(key, file_key, path.parent)
    in_file = "database" not in variables and "database" not in flags
    context = {"folder": path.parent, "database_folder": path.parent if in_file else ""}
    try:
        settings = Settings.model_validate(layers.values, context=context)
    except ValidationError as error:
        raise SettingsError("\n".join(map(layers.explain, error.errors()))) from None
    of_keys = {upstream.api_key_env for upstream in settings.upstreams.values()}
    if mistakes := [*misspelt_variables(environ, _VARIABLES, of_keys)]:
        raise SettingsError("\n".join(mistakes))
    return settings


def settings_file(flag: str | Path | None, environ: Mapping[str, str]) -> Path | None:
    if named := flag or environ.get(f"{PREFIX}CONFIG", "").strip():
        return Path(named)
    return DEFAULT_FILE if DEFAULT_FILE.exists() else None


def _read_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    given = {key: environ.get(PREFIX + key.upper(), "").strip() for key in sorted(_KEYS)}
    found: dict[str, Any] = {key: value for key, value in given.items() if value}
    if KUBERNETES_LINK.match(found.get("port", "")):
        del found["port"]
    if "upstream" in found:
        found["upstream"] = found["upstream"].replace(",", " ").split()
    return found


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise SettingsError(f"{path}: expected a settings file of under 4 MiB")
        return tomllib.loads(to_text(data))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise SettingsError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None


class _Layers:
    """The values so far, and for each one that is not the file's, who set it."""

    def __init__(self, values: dict[str, Any], file: str) -> None:
        self.values = values
        self._file = file
        self._sources: dict[tuple[str, ...], str] = {}

    def set(self, key: str, value: Any, source: str) -> None:
        if key == "upstream":
            self._set_upstreams(value, source)
        else:
            # Only paths in the file are relative to the file.
            self.values[key] = expand_home(value).absolute() if key.endswith("_file") else value
            self._sources[key,] = source
        upstreams = self.values.get("upstreams")
        if key in Policy.model_fields and isinstance(upstreams, dict):
            for table in upstreams.values():  # they are part of the file too
                if isinstance(table, dict):
                    table.pop(key, None)

    def set_from_file(self, key: str, file_key: str, folder: Path) -> None:
        if not isinstance(path := self.values.get(file_key), str | Path):
            return
        source = f"{self._sources.get((file_key,), self._file)}: {file_key}"
        if key in self.values:
            other = self._sources.get((key,), self._file)
            raise SettingsError(f"{source}: expected it or {key}, which {other} sets, but not both")
        try:
            secret = read_secret(folder / expand_home(str(path).strip()))
        except ValueError as error:
            raise SettingsError(f"{source}: {error}") from None
        self.set(
            key,
            re.split(r"[\s,]+", secret.strip(",")) if key == "access_tokens" else secret,
            source,
        )

    def _set_upstreams(self, entries: Iterable[str], source: str) -> None:
        upstreams = self.values.setdefault("upstreams", {})
        given = set()
        for entry in entries:
            named = re.fullmatch(r"([^=:/?@]*)=(.*)", entry, re.DOTALL)
            name, url = named.groups() if named else (DEFAULT_UPSTREAM, entry)
            if name in given:
                raise SettingsError(f"{source}: {name} is given twice: expected NAME=URL for each")
            given.add(name)
            if isinstance(upstreams, dict) and isinstance(upstreams.setdefault(name, {}), dict):
                upstreams[name]["base_url"] = url
            for last in ("base_url", "[key]"):
                self._sources["upstreams", name, last] = source

    def explain(self, error: ErrorDetails) -> str:
        path = tuple(map(str, error["loc"]))
        key = ".".join(part for part in path if part != "[key]")
        source = self._sources.get(path) or self._sources.get(path[:1], self._file)
        return f"{source}: {key}: {_expectation(error, path)}"


def _expectation(error: ErrorDetails, path: tuple[str, ...]) -> str:
    if error["type"] == "extra_forbidden":
        known = _keys_beside(path)
        near = difflib.get_close_matches(path[-1].lower(), known, 1)
        hint = f"did you mean {near[0]}?" if near else f"expected one of {', '.join(known)}"
        return f"no such setting here: {hint}"
    if error["type"] == "missing":
        return "this setting is required"
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    if error["type"] in ("byte_size", "byte_size_unit"):
        return f'expected bytes, or a size such as "64MiB", not {error["input"]!r}'
    if error["type"] in ("model_type", "dict_type"):
        return f"expected a table, such as [{'.'.join(path)}]"
    expected = error["msg"].partition(", unable")[0].replace("Input should be", "expected")
    secret = (
        "token" in path[0] or "key" in path[-1] or not isinstance(error["input"], str | float | int)
    )
    return expected if secret else f"{expected}, not {error['input']!r}"


def _inside(annotation: Any) -> list[Any]:
    return [found for arg in get_args(annotation) for found in (arg, *_inside(arg))]


def _keys_beside(path: tuple[str, ...]) -> list[str]:
    section: type[BaseModel] = Settings
    for part in path[:-1]:
        if part in section.model_fields:
            annotation = section.model_fields[part].annotation
            for inner in (annotation, *_inside(annotation)):
                if isinstance(inner, type) and issubclass(inner, BaseModel):
                    section = inner
    return sorted(section.model_fields)
