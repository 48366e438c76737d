"""Publishes blessed models in TensorFlow Serving's layout."""
