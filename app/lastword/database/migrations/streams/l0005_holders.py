"""Which fallback holds what a conversation refers to."""

import sqlalchemy as sql
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    id = sql.Text().with_variant(sql.Text(collation="C"), "postgresql")
    op.create_table(
        "lastword_holders",
        sql.Column("digest", sql.Text, primary_key=True),
        sql.Column("stream", id, nullable=False),
        sql.Column("fallback", sql.Text, nullable=False),
    )
    op.create_index("lastword_holders_stream", "lastword_holders", ["stream"])
