"""The command line: `main.py` lists the commands, and the `*wording` modules format results."""
