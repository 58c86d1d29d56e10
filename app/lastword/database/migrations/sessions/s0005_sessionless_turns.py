"""A turn that has no session counts against its user's limits too."""

import sqlalchemy as sql
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("lastword_turn_starts", sql.Column("lease_until", sql.Double))
