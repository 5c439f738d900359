"""Reads that explain the store: why, doctor, rehearsals and the dashboard's pages."""
