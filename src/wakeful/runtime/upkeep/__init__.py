"""Looking after a store: diagnosis, spend, rehearsal and retention."""
