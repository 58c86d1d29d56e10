"""Brings a database up to date, inside one transaction that other processes wait for."""

import threading
from pathlib import Path

import sqlalchemy as sql

from lastword.database import NewerDatabaseError

FOLDER = Path(__file__).parent / "migrations"
_ADVISORY_LOCK = int.from_bytes(b"lastword")
_ALEMBIC_IS_GLOBAL = threading.Lock()


def migrate(connection: sql.Connection, history: str, patience: float) -> bool:
    """Whether the database was empty."""
    if connection.dialect.name == "postgresql":
        _wait_for_others(connection, patience)
    table, known, found = f"lastword_{history}_version", revisions(history), None
    if sql.inspect(connection).has_table(table):
        found = connection.scalar(sql.text(f"SELECT version_num FROM {table}"))
    if found is not None and found not in known:
        raise NewerDatabaseError(
            f"its {history} are in format {found}, from a newer Lastword, and this one knows "
            f"up to {known[-1]}: upgrade Lastword, or use another database"
        )
    if found != known[-1]:
        _upgrade(connection, history, table)
    return found is None


def revisions(history: str) -> list[str]:
    """From the files' names, such as s0001_create.py."""
    return sorted(file.name[1:5] for file in (FOLDER / history).glob("?[0-9]*.py"))


def _upgrade(connection: sql.Connection, history: str, table: str) -> None:
    # Imported here because it takes 6 MB and some time, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": table})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", str(FOLDER / history).replace("%", "%%"))
    with _ALEMBIC_IS_GLOBAL:
        command.upgrade(config, "head")


def _wait_for_others(connection: sql.Connection, seconds: float) -> None:
    """A wait for a table stays short, because everyone who uses that table queues behind it."""
    usual = connection.scalar(sql.select(sql.func.current_setting("lock_timeout")))
    for step in (
        sql.func.set_config("lock_timeout", f"{max(1, int(seconds * 1000))}ms", True),
        sql.func.pg_advisory_xact_lock(_ADVISORY_LOCK),
        sql.func.set_config("lock_timeout", usual, True),
    ):
        connection.execute(sql.select(step))
