"""Audits the data from its manifest alone."""
