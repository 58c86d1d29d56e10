"""Counts for each caller, and marks by which a headline figure lists its requests."""

import json
from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"
ROWS = 2000


def upgrade() -> None:
    table = "lastword_streams"
    for name in ("rescued", "silent_failure", "other_model"):
        op.add_column(table, sql.Column(name, sql.Boolean))
    _mark_earlier_streams()
    for name in ("rescued", "silent_failure", "other_model"):
        only, columns = sql.text(name), ["id", "upstream", "model", "outcome"]
        op.create_index(f"{table}_{name}", table, columns, sqlite_where=only, postgresql_where=only)
    own = sql.Column("callers_own", sql.BigInteger, nullable=False, server_default="0")
    op.add_column("lastword_tallies", own)
    counts = ("requests", "rescued", "silent_failures", "left_in_silence", "unpriced")
    dollars = ("dollars", "estimated_dollars", "retried_dollars")
    op.create_table(
        "lastword_caller_tallies",
        sql.Column("span", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("start", sql.BigInteger, primary_key=True, autoincrement=False),
        *(
            sql.Column(n, sql.Text, primary_key=True)
            for n in ("upstream", "model", "outcome", "caller")
        ),
        *(sql.Column(name, sql.BigInteger, nullable=False) for name in counts),
        *(sql.Column(name, sql.Double, nullable=False) for name in dollars),
        sql.Column("callers_own", sql.BigInteger, nullable=False),
    )


def _mark_earlier_streams() -> None:
    connection, after = op.get_bind(), ""
    read = (
        "SELECT id, body FROM lastword_streams WHERE troubled AND id > :after ORDER BY id LIMIT :n"
    )
    write = (
        "UPDATE lastword_streams SET rescued = :rescued, silent_failure = :silent WHERE id = :id"
    )
    while rows := connection.execute(sql.text(read), {"after": after, "n": ROWS}).all():
        marks = [{"id": id, **_marks(json.loads(body))} for id, body in rows]
        if marked := [each for each in marks if each["rescued"] or each["silent"]]:
            connection.execute(sql.text(write), marked)
        after = rows[-1].id


def _marks(stream: dict[str, Any]) -> dict[str, bool]:
    failed = (each for each in stream["attempts"] if each["fault"] == "upstream")
    silent = any(200 <= (each["status"] or 0) < 300 for each in failed)
    return {"rescued": stream["rescued"], "silent": silent}
