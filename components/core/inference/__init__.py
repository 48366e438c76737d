"""Loads an exported model, predicts with it, and scores the predictions."""
