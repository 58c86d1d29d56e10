"""Deleting any number of rows, without holding up other writers or needing room on the disk."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from lastword.database.connection import PATIENCE_SECONDS, Database

STEP_BYTES = 1 << 20  # SQLite overwrites what it deletes, and that goes through its log
ROW_BYTES = 4096  # besides its data, since each row may change a page of some index


def delete_some(database: Database, table: sql.Table, which: sql.ColumnElement[bool]) -> bool:
    """One small transaction's worth, in the caller's thread. False if there was none left."""
    key = list(table.primary_key)
    query = _last_of_a_step(database, table, which)
    last = database.transact(lambda c: c.execute(query).first(), False, PATIENCE_SECONDS)
    if last is None:
        return False
    database.reuse_log()
    began, statement = time.monotonic(), table.delete().where(which, sql.tuple_(*key) <= (*last,))
    database.transact(lambda connection: connection.execute(statement), True, PATIENCE_SECONDS)
    time.sleep(min(time.monotonic() - began, 1))  # SQLite's other writers poll for the lock
    return True


def _last_of_a_step(
    database: Database, table: sql.Table, which: sql.ColumnElement[bool]
) -> sql.Select[Any]:
    """Its key. A row that is larger than a step is one by itself."""
    data = (c for c in table.columns if isinstance(c.type, sql.Text | sql.LargeBinary))
    size = sum((sql.func.coalesce(database.size_of(c), 0) for c in data), sql.literal(ROW_BYTES))
    first = sql.select(*table.primary_key, size.label("bytes")).where(which)
    rows = first.order_by(*table.primary_key).limit(STEP_BYTES // ROW_BYTES).subquery()
    total = sql.func.sum(rows.c.bytes).over(order_by=_key_in(rows, table))
    summed = sql.select(rows, total.label("total")).subquery()
    fits = (summed.c.total <= STEP_BYTES) | (summed.c.total == summed.c.bytes)
    return sql.select(*_key_in(summed, table)).where(fits).order_by(summed.c.total.desc()).limit(1)


def _key_in(rows: sql.Subquery, table: sql.Table) -> Sequence[sql.ColumnElement[Any]]:
    return [rows.c[column.name] for column in table.primary_key]
