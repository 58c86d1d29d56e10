"""Sessions in the database, with their events, their files and their turns' leases."""
