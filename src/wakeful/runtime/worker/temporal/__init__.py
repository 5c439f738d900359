"""The Temporal driver."""
