"""Rounds that wait for an approver while the conversation goes on, and since when one has."""

import sqlalchemy as sql
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("lastword_sessions", sql.Column("deferred", sql.Text))
    op.add_column("lastword_sessions", sql.Column("asked_at", sql.Double))
    op.execute("UPDATE lastword_sessions SET asked_at = updated_at WHERE asker IS NOT NULL")
