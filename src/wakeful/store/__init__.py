"""Tables, migrations and queries. The only SQL."""
