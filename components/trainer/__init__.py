"""Feeds, trains and exports the Keras model."""
