"""The records in a database, for the status page: each one, their tallies and their captures."""
