"""Cuts and shrinks the examples, and computes their statistics."""
