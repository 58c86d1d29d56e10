"""Counts of the answers that `observe` and `guard` lost, and a mark on those worth a rescue."""

import sqlalchemy as sql
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    table = "lastword_streams"
    op.add_column(table, sql.Column("rescuable", sql.Boolean))
    only, columns = sql.text("rescuable"), ["id", "upstream", "model", "outcome"]
    op.create_index(f"{table}_rescuable", table, columns, sqlite_where=only, postgresql_where=only)
    for table in ("lastword_tallies", "lastword_caller_tallies"):
        for name in ("lost_without_rescue", "rescuable"):
            # With a default, replicas that have yet to be upgraded can still write.
            op.add_column(
                table, sql.Column(name, sql.BigInteger, nullable=False, server_default="0")
            )
