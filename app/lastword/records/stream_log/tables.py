"""The stream log's tables, as the migrations leave them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()
UNAUDITED = "unaudited"  # stands in the column `outcome` for a stream in no known dialect
# Ids sort by time only byte by byte: in Danish, "aa" comes after "ff".
Id = Text().with_variant(Text(collation="C"), "postgresql")
_MARKS = ("rescued", "silent_failure", "other_model", "rescuable")

streams = Table(
    "lastword_streams",
    metadata,
    Column("id", Id, primary_key=True),
    Column("upstream", Text),
    Column("model", Text),
    Column("caller", Text),
    Column("outcome", Text),
    Column("request_id", Text),
    Column("troubled", Boolean, nullable=False),  # it failed, or was rescued
    Column("body", Text, nullable=False),
    Column("trace_id", Text),
    Column("left_in_silence", Boolean),
    Column("rescued", Boolean),
    Column("silent_failure", Boolean),
    Column("other_model", Boolean),  # the tallies have it under "other"
    Column("rescuable", Boolean),
    # Each also holds the other filters, so that a rare combination never has to read the rows.
    Index("lastword_streams_upstream", "upstream", "id", "model", "outcome"),
    Index("lastword_streams_model", "model", "id", "upstream", "outcome"),
    Index("lastword_streams_outcome", "outcome", "id", "upstream", "model"),
    *(
        Index(
            f"lastword_streams_{name}",
            *columns,
            sqlite_where=text(where),
            postgresql_where=text(where),
        )
        for name, columns, where in (
            ("caller", ("caller", "id", "upstream", "model", "outcome"), "caller IS NOT NULL"),
            ("request", ("request_id",), "request_id IS NOT NULL"),
            ("troubled", ("id", "upstream", "model", "outcome"), "troubled"),
            ("trace", ("trace_id", "id"), "trace_id IS NOT NULL"),
            ("silence", ("id", "upstream", "model"), "left_in_silence"),
            *((mark, ("id", "upstream", "model", "outcome"), mark) for mark in _MARKS),
        )
    ),
)
# The provider's ids for attempts before the last.
earlier_requests = Table(
    "lastword_earlier_requests",
    metadata,
    Column("stream", Id, primary_key=True),
    Column("request_id", Text, primary_key=True),
    Index("lastword_earlier_requests_id", "request_id"),
)
# Counts for each minute and each hour, so that a chart never reads the streams.
tallies = Table(
    "lastword_tallies",
    metadata,
    Column("span", Integer, primary_key=True, autoincrement=False),  # seconds
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("upstream", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("rescued", BigInteger, nullable=False),
    Column("silent_failures", BigInteger, nullable=False),
    Column("left_in_silence", BigInteger, nullable=False, server_default="0"),
    Column("unpriced", BigInteger, nullable=False, server_default="0"),  # requests
    Column("dollars", Double, nullable=False, server_default="0"),  # of all attempts
    Column("estimated_dollars", Double, nullable=False, server_default="0"),
    Column("retried_dollars", Double, nullable=False, server_default="0"),  # of the undelivered
    Column("callers_own", BigInteger, nullable=False, server_default="0"),  # mistakes and stops
    Column("lost_without_rescue", BigInteger, nullable=False, server_default="0"),
    Column("rescuable", BigInteger, nullable=False, server_default="0"),  # of those
)
SUMS = [column for column in tallies.columns if not column.primary_key]
# The same again, for the requests that have a caller.
caller_tallies = Table(
    "lastword_caller_tallies",
    metadata,
    *(Column(c.name, c.type, primary_key=True, autoincrement=False) for c in tallies.primary_key),
    Column("caller", Text, primary_key=True),
    *(Column(c.name, c.type, nullable=False) for c in SUMS),
)
captures = Table(
    "lastword_captures",
    metadata,
    Column("stream", Id, primary_key=True),
    Column("attempt", Integer, primary_key=True, autoincrement=False),  # from 1
    Column("body", LargeBinary, nullable=False),  # its file, in zlib
)
holders = Table(
    "lastword_holders",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("stream", Id, nullable=False),
    Column("fallback", Text, nullable=False),
    Index("lastword_holders_stream", "stream"),
)


def insert_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[tuple[Any, ...]],
    on_conflict: str = "ON CONFLICT DO NOTHING",
) -> int:
    """One statement: for each row of many, this thread would take the GIL from the relay."""
    if not rows:
        return 0
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    values = ", ".join([f"({', '.join([mark] * len(table.columns))})"] * len(rows))
    statement = f"INSERT INTO {table.name} ({', '.join(table.columns.keys())}) VALUES {values}"
    flat = tuple(chain.from_iterable(rows))
    return connection.exec_driver_sql(f"{statement} {on_conflict}", flat).rowcount
