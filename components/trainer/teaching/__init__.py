"""Teaches a small network the answers of the default model, for `model.small`."""
