"""The turn loop and what answers through it."""
