"""A database that is deleted, replaced or emptied while it is in use."""

import os
import sqlite3
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sql

from lastword.chat.store.tables import turn_starts
from lastword.database.connection import Database


def add(database, turn):
    row = {"turn": turn, "owner": "ann", "at": 0}
    database.transact(lambda connection: connection.execute(turn_starts.insert(), row), True)


def found(database):
    query = sql.select(turn_starts.c.turn).order_by("turn")
    return database.transact(lambda connection: connection.scalars(query).all(), False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "lastword.db"


@pytest.fixture
def pair(path):
    """As two workers have it."""
    mask = os.umask(0o022)
    one, other = (Database(f"sqlite:///{path}", "sessions") for _ in range(2))
    with closing(one), closing(other):
        add(one, "old")
        assert found(other) == ["old"]
        yield one, other
    os.umask(mask)


@pytest.mark.parametrize("deleted", ["lastword.db", "lastword.db*"])
async def test_a_deleted_file_is_made_anew_for_its_owner_alone(pair, path, deleted, caplog):
    for file in list(path.parent.glob(deleted)):
        file.unlink()
    await pair[0].empty_log()
    for database, turn in zip(pair, "ab", strict=True):
        add(database, turn)
    assert [found(database) for database in pair] == [["a", "b"]] * 2
    with closing(sqlite3.connect(path)) as outsider:
        assert outsider.execute("SELECT count(*) FROM lastword_turn_starts").fetchone() == (2,)
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    assert caplog.text.count("has lost its sessions") == 1


def test_a_backup_that_is_moved_into_place_gets_nothing_of_the_old_log(pair, path):
    with closing(sqlite3.connect(path)) as live:
        live.execute("VACUUM INTO ?", [f"{path}.copy"])
    add(pair[0], "later")
    path.with_suffix(".db.copy").replace(path)
    add(pair[1], "new")
    assert [found(database) for database in pair] == [["new", "old"]] * 2


@pytest.mark.slow
def test_a_server_that_comes_back_empty_gets_its_tables_again(postgres, caplog):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    with closing(Database(url, "sessions")) as database:
        add(database, "old")
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
            connection.execute(f"CREATE DATABASE {name}")
        add(database, "new")
        assert found(database) == ["new"]
    assert "has lost its sessions" in caplog.text
