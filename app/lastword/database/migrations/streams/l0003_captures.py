"""The captures of replies that broke."""

import sqlalchemy as sql
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    id = sql.Text().with_variant(sql.Text(collation="C"), "postgresql")
    op.create_table(
        "lastword_captures",
        sql.Column("stream", id, primary_key=True),
        sql.Column("attempt", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("body", sql.LargeBinary, nullable=False),
    )
