"""Scores the exported model on held-out examples, and blesses or refuses it."""
