"""Store writes that both ticks and people's commands make."""
