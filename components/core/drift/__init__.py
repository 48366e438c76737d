"""Compares unlabelled photos with those that a model was tested on."""
