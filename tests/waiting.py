import time


def eventually(look, seconds=120):
    """Returns the first true answer."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"{look} stayed false"
        time.sleep(0.05)
    return found
