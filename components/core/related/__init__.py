"""Finds the examples that belong together: groups, copies and the crops of one image."""
