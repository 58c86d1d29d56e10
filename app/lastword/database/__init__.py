"""The databases: SQLite with nothing to set up, or PostgreSQL for replicas to share."""


class DatabaseError(Exception):
    """It can't be reached, or can't be written. The message holds no password and no content."""


class NewerDatabaseError(DatabaseError):
    """A later Lastword has migrated it."""
