"""The tools that act on the store, which the runtime gives to an agent."""
