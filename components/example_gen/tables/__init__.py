"""Reads tables and lists: their cells, the meaning of their columns, and the images they name."""
