"""The published versions of a model, and the data that each has seen."""
