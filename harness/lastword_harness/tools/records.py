"""Rows, cursors and plain objects as data, which JSON can then show."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from inspect import isawaitable
from typing import Any

from lastword_harness.errors import ToolError

MAX_VALUES = 100_000  # more than a model is shown, and an end to a generator that has none
_AS_IT_IS = (str, int, float, type(None), bytes, bytearray, memoryview)
logger = logging.getLogger(__name__)


def as_data(value: Any, in_object: bool = False) -> Any:
    """What has a form or words of its own stays as it is."""
    try:
        return _Reader().read(value, in_object)
    except RecursionError:  # it is nested too deeply, or holds itself
        return value


class _Reader:
    def __init__(self) -> None:
        self._room = MAX_VALUES

    def read(self, value: Any, in_object: bool = False) -> Any:
        self._room -= 1
        if isinstance(value, _AS_IT_IS):
            return value
        kind: Any = type(value)
        if kind in (dict, list, tuple):  # first, as the checks below are slow
            if len(value) > self._room:
                return value
            if kind is not dict:
                return [self.read(item, in_object) for item in value]
        if kind is dict or isinstance(value, Mapping):
            return {key: self.read(item, in_object) for key, item in value.items()}
        if isinstance(value, BaseException):  # as `gather` returns them
            return str(value) if kind is ToolError else f"[{kind.__name__} was raised.]"
        if names := _columns_of(value):
            return self.read(_named(names, value), in_object)
        if isinstance(value, Iterator | Sequence | Set | ValuesView):
            return self._items(value, in_object)
        has_words = kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__
        # An object within another is often a client or a connection, which holds keys.
        if has_words or in_object or isawaitable(value):
            return value
        if isinstance(value, Iterable):
            return self._items(value, in_object)
        return self.read(_attributes(value), in_object=True) or value

    def _items(self, items: Iterable[Any], in_object: bool) -> Any:
        found: list[Any] = []
        try:
            names = _columns_of_cursor(items)
            if names == []:
                return {"rowcount": getattr(items, "rowcount", None)}
            for item in items:
                if self._room <= 0:
                    return [*found, "[There is more, which was not read.]"]
                row = _named(names, item) if names and isinstance(item, tuple) else item
                found.append(self.read(row, in_object))
        except RecursionError:
            raise
        except Exception as error:  # such as a cursor whose connection the tool has closed
            logger.warning("a tool's result could not be read", exc_info=error)
            found.append(f"[The tool ran, but reading its result raised {type(error).__name__}.]")
        return found


def _columns_of(row: Any) -> Sequence[str]:
    """Of a named tuple, or of a row of SQLAlchemy, sqlite3 or asyncpg."""
    if isinstance(row, Sequence) and hasattr(row, "_fields"):
        return list(row._fields)
    is_row = type(row).__name__ in ("Row", "Record") and callable(getattr(row, "keys", None))
    return list(row.keys()) if is_row else ()


def _columns_of_cursor(cursor: Any) -> list[str] | None:
    """Empty for a statement that gives no rows. None if the rows have to name themselves."""
    if getattr(cursor, "returns_rows", True) is False:
        return []
    if hasattr(cursor, "fetchone") and hasattr(cursor, "description"):
        return [column[0] for column in cursor.description or ()]
    return None


def _named(names: Sequence[str], row: Iterable[Any]) -> Any:
    """A join can have two columns of one name, and neither may be lost."""
    pairs = list(zip(names, row, strict=False))
    return dict(pairs) if len(set(names)) == len(names) else pairs


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    names = [*getattr(value, "__dict__", ()), *slots]
    return {n: getattr(value, n) for n in names if not n.startswith("_") and hasattr(value, n)}
