"""The rules of routines. Nothing here does I/O, and time is always an argument."""
