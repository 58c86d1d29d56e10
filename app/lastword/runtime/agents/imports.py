"""Finds what a setting such as `tools.py:lookup_order` or `app.tools:lookup_order` names."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

_imported: dict[Path, float] = {}  # each file that a setting has named, and when it was written


class NotFoundError(Exception):
    pass


def find_object(reference: str, folder: Path) -> Any:
    """`folder` is put on the import path, so that the user's code finds its own packages."""
    where, _, name = reference.rpartition(":")
    if not (where and name):
        raise NotFoundError(f'expected "FILE.py:NAME" or "MODULE:NAME", not {reference!r}')
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()  # on a reload, the file may be new
    try:
        is_file = where.endswith(".py")
        found: Any = (
            _from_file(folder, folder / where) if is_file else importlib.import_module(where)
        )
    except NotFoundError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise NotFoundError(f"importing {where}: {type(error).__name__}: {error}{place}") from None
    if path := getattr(found, "__file__", None):
        _imported.setdefault(Path(path), _written(Path(path)))
    for part in name.split("."):
        if not hasattr(found, part):
            hint = (
                ", as it was at the start: new code needs a restart"
                if path in changed_files()
                else ""
            )
            raise NotFoundError(f"{where} has nothing called {name}{hint}")
        found = getattr(found, part)
    return found


def changed_files() -> list[str]:
    """Since they were imported. Python code is imported only once."""
    return [str(path) for path, written in _imported.items() if _written(path) != written]


def _written(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def _from_file(folder: Path, path: Path) -> ModuleType:
    if not path.is_file():
        raise NotFoundError(f"there is no file {path}")
    path = path.resolve()
    # By its ordinary name if that means this file, so that it is loaded once however it is reached.
    if path.is_relative_to(folder.resolve()):
        dotted = ".".join(path.relative_to(folder.resolve()).with_suffix("").parts)
        if _origin_of(dotted) == path:
            return importlib.import_module(dotted)
    name = f"lastword_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _origin_of(dotted: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(dotted)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None
