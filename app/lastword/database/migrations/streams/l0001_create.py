"""The stream log, and its counts."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    id_type = sql.Text().with_variant(sql.Text(collation="C"), "postgresql")
    op.create_table(
        "lastword_streams",
        sql.Column("id", id_type, primary_key=True),
        sql.Column("upstream", sql.Text),
        sql.Column("model", sql.Text),
        sql.Column("caller", sql.Text),
        sql.Column("outcome", sql.Text),
        sql.Column("request_id", sql.Text),
        sql.Column("troubled", sql.Boolean, nullable=False),
        sql.Column("body", sql.Text, nullable=False),
    )
    for name, columns, only in (
        ("upstream", "upstream id model outcome", None),
        ("model", "model id upstream outcome", None),
        ("outcome", "outcome id upstream model", None),
        ("caller", "caller id upstream model outcome", sql.text("caller IS NOT NULL")),
        ("request", "request_id", sql.text("request_id IS NOT NULL")),
        ("troubled", "id upstream model outcome", sql.text("troubled")),
    ):
        index, table = f"lastword_streams_{name}", "lastword_streams"
        op.create_index(index, table, columns.split(), sqlite_where=only, postgresql_where=only)
    op.create_table(
        "lastword_earlier_requests",
        sql.Column("stream", id_type, primary_key=True),
        sql.Column("request_id", sql.Text, primary_key=True),
    )
    op.create_index("lastword_earlier_requests_id", "lastword_earlier_requests", ["request_id"])
    op.create_table(
        "lastword_tallies",
        sql.Column("span", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("start", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("upstream", sql.Text, primary_key=True),
        sql.Column("model", sql.Text, primary_key=True),
        sql.Column("outcome", sql.Text, primary_key=True),
        sql.Column("requests", sql.BigInteger, nullable=False),
        sql.Column("rescued", sql.BigInteger, nullable=False),
        sql.Column("silent_failures", sql.BigInteger, nullable=False),
    )
