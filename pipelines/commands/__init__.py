"""The commands, and how their results read."""
