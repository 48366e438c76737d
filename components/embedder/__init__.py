"""Runs a frozen backbone over each example once, and keeps the embeddings."""
