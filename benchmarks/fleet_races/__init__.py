"""A randomised trial of a fleet on real PostgreSQL: see `__main__`."""
