"""Wakeful: LLM agents that keep working while nobody watches, and know when to stop."""
