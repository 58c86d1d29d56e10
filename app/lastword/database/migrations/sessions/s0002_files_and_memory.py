"""Files apart from messages, and a session's memory.

Images that are in messages already move when their session is next read. Moving them all here
would lock the sessions of running replicas for as long as that takes.
"""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("lastword_sessions", sql.Column("memory", sql.Text))
    parent = sql.ForeignKey("lastword_sessions.key", ondelete="CASCADE")
    op.create_table(
        "lastword_files",
        sql.Column("session", sql.Text, parent, primary_key=True),
        sql.Column("id", sql.Text, primary_key=True),
        sql.Column("piece", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("media_type", sql.Text, nullable=False),
        sql.Column("size", sql.BigInteger, nullable=False),
        sql.Column("data", sql.LargeBinary, nullable=False),
    )
