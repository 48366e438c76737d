"""The SavedModel that holds its own preprocessing."""
