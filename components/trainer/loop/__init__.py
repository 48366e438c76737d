"""The training loop: one for every kind of device, and it resumes after a kill."""
