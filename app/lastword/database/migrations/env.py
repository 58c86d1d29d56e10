"""Alembic runs this file. `lastword.database.migrate` has opened the transaction."""

from alembic import context

given = context.config.attributes
context.configure(connection=given["connection"], version_table=given["version_table"])
context.run_migrations()
