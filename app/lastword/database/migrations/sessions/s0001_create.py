"""Sessions, their messages, and what a running turn needs."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def session() -> sql.Column[str]:
        parent = sql.ForeignKey("lastword_sessions.key", ondelete="CASCADE")
        return sql.Column("session", sql.Text, parent, primary_key=True)

    op.create_table(
        "lastword_sessions",
        sql.Column("key", sql.Text, primary_key=True),
        sql.Column("owner", sql.Text, nullable=False),
        sql.Column("id", sql.Text, nullable=False),
        sql.Column("agent", sql.Text, nullable=False),
        sql.Column("title", sql.Text, nullable=False),
        sql.Column("created_at", sql.Double, nullable=False),
        sql.Column("updated_at", sql.Double, nullable=False),
        sql.Column("pending", sql.Text),
        sql.Column("turn", sql.Text, nullable=False),
        sql.Column("frontend", sql.Text, nullable=False),
        sql.Column("turn_start", sql.Text),
        sql.Column("lease_until", sql.Double),
        sql.Column("stop_reason", sql.Text),
        sql.Column("last_event", sql.BigInteger, nullable=False),
        sql.Column("folded_event", sql.BigInteger, nullable=False),
        sql.UniqueConstraint("owner", "id", name="lastword_sessions_owner_id"),
    )
    op.create_index("lastword_sessions_recent", "lastword_sessions", ["owner", "updated_at"])
    op.create_index("lastword_sessions_age", "lastword_sessions", ["updated_at"])
    op.create_index("lastword_sessions_lease", "lastword_sessions", ["lease_until"])
    op.create_index("lastword_sessions_turn", "lastword_sessions", ["turn"])
    op.create_table(
        "lastword_messages",
        session(),
        sql.Column("position", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("body", sql.Text, nullable=False),
    )
    op.create_table(
        "lastword_notes",
        session(),
        sql.Column("event", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("position", sql.Integer, nullable=False),
        sql.Column("body", sql.Text, nullable=False),
    )
    op.create_table(
        "lastword_events",
        session(),
        sql.Column("last_event", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("turn", sql.Text, nullable=False),
        sql.Column("batch", sql.Text, nullable=False),
    )
    op.create_table(
        "lastword_listeners",
        session(),
        sql.Column("id", sql.Text, primary_key=True),
        sql.Column("is_remote", sql.Boolean, nullable=False),
        sql.Column("until", sql.Double, nullable=False),
    )
    op.create_index("lastword_listeners_id", "lastword_listeners", ["id"])
    op.create_table(
        "lastword_turn_starts",
        sql.Column("turn", sql.Text, primary_key=True),
        sql.Column("owner", sql.Text, nullable=False),
        sql.Column("at", sql.Double, nullable=False),
    )
    op.create_index("lastword_turn_starts_owner", "lastword_turn_starts", ["owner", "at"])
