"""Trace ids, clients that left in a silence, and costs. An older process can go on writing."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    table = "lastword_streams"
    op.add_column(table, sql.Column("trace_id", sql.Text))
    op.add_column(table, sql.Column("left_in_silence", sql.Boolean))
    for name, columns, only in (
        ("trace", "trace_id id", sql.text("trace_id IS NOT NULL")),
        ("silence", "id upstream model", sql.text("left_in_silence")),
    ):
        index = f"{table}_{name}"
        op.create_index(index, table, columns.split(), sqlite_where=only, postgresql_where=only)
    for name, kind in (
        ("left_in_silence", sql.BigInteger),
        ("unpriced", sql.BigInteger),
        ("dollars", sql.Double),
        ("estimated_dollars", sql.Double),
        ("retried_dollars", sql.Double),
    ):
        column = sql.Column(name, kind(), nullable=False, server_default="0")
        op.add_column("lastword_tallies", column)
