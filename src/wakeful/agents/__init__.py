"""The turn loop and the kinds of agent."""
