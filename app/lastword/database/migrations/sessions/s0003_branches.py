"""The exchanges that an edit or a regeneration has set aside."""

import sqlalchemy as sql
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("lastword_sessions", sql.Column("replaced", sql.Text))
    op.add_column("lastword_notes", sql.Column("branch", sql.Text))
    parent = sql.ForeignKey("lastword_sessions.key", ondelete="CASCADE")
    op.create_table(
        "lastword_branches",
        sql.Column("session", sql.Text, parent, primary_key=True),
        sql.Column("key", sql.Text, primary_key=True),
        sql.Column("number", sql.Integer, nullable=False),
        sql.Column("body", sql.Text, nullable=False),
    )
