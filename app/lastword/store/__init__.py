"""What is kept on disk: SQLite with nothing to set up, or PostgreSQL for replicas to share."""
