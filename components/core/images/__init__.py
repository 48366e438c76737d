"""Decoding of images, and the geometry that every reader of images shares."""
