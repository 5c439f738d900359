"""The path of a tick, from the claim to the commit. Start at `advance.py`."""
