"""Every use of the private interface of Beam's local runner."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from apache_beam import pipeline
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.utils import interactive_utils

WORKER_DIED = "A Beam worker process died."
_SECONDS_BETWEEN_CHECKS = 0.2


class _WatchedProcess(worker_handlers.SubprocessSdkWorkerHandler):
    """Fails the requests to a worker process that has died. Beam would wait for them forever."""

    def start_worker(self) -> None:
        super().start_worker()
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop_worker(self) -> None:
        self._stopped.set()
        super().stop_worker()

    def _watch(self) -> None:
        self.worker_thread.join()
        # The runner may send further requests before it sees the first failure.
        while not self._stopped.wait(_SECONDS_BETWEEN_CHECKS):
            for name, answer in list(self.control_conn._futures_by_id.items()):
                failure = {"instruction_id": name, "error": WORKER_DIED}
                answer.set(beam_fn_api_pb2.InstructionResponse(**failure))


def watch_worker_processes() -> None:
    """Makes a job of the local runner fail when one of its worker processes dies."""
    register = worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)
    register(_WatchedProcess)


@contextmanager
def starting_quickly() -> Iterator[None]:
    """Spares the local runner two chores, which take about a second of each run."""
    with ExitStack() as patches:
        # To weigh each entry of this cache, it walks through the globals of all modules.
        patches.enter_context(mock.patch.object(worker_handlers, "STATE_CACHE_SIZE_MB", 0))
        if "IPython" not in sys.modules:  # Beam would import it, to ask whether it is running.
            for module in (pipeline, interactive_utils):
                patches.enter_context(
                    mock.patch.object(module, "is_in_ipython", return_value=False)
                )
        yield
