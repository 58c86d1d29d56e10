"""Whose session it is, while someone else is to decide one of its calls."""

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("lastword_sessions", sql.Column("asker", sql.Text))
    op.add_column("lastword_sessions", sql.Column("approvers", sql.Text))
    asks = sql.text("asker IS NOT NULL")
    op.create_index(
        "lastword_sessions_asking",
        "lastword_sessions",
        ["updated_at"],
        sqlite_where=asks,
        postgresql_where=asks,
    )
