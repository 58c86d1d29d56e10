"""The databases: SQLite with nothing to set up, or PostgreSQL for replicas to share."""
