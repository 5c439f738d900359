"""The worker: its tasks, its maintenance, and the drivers that call `advance()`."""
