"""Starts real servers on loopback."""

import socket
import subprocess
from contextlib import contextmanager

_reserved = []


def free_port():
    """Returns a port that refuses connections until a server with SO_REUSEADDR listens on it.

    The port stays bound. Otherwise the kernel could give it away while the server starts.
    """
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def succeeds(*command):
    return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@contextmanager
def running(log, *command):
    with open(log, "w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
    try:
        yield process
    except Exception as error:
        error.add_note(f"{log} ends with:\n{log.read_text(errors='replace')[-3000:]}")
        raise
    finally:
        process.terminate()
        try:
            process.wait(3)
        except subprocess.TimeoutExpired:
            process.kill()
