"""What a process does before it imports TFX."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """TFX's imports make millions of lasting objects, and Python would keep looking at each."""
    gc.set_threshold(200_000, 20, 50)
    atexit.register(gc.freeze)
