"""The DAG, its runners, and the workspace."""
