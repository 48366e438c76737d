"""The DAG, its runners, the workspace and the command line."""
