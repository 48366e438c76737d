"""Fits how a model decides: its calibration, and when it is unsure or calls an image unknown."""
