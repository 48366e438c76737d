"""Runs one Beam job to its end, and cancels it if the stage is stopped first."""

import shutil
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from components.core.errors import CroplineError, InputError, sigterm_as_error
from components.core.progress import log
from components.core.stage import beam_internals

# Beam doesn't know this runner by its short name.
_DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"


def run(transform: Any, flags: Sequence[str]) -> None:
    """`flags` are Beam's own options."""
    runner = PipelineOptions(list(flags)).view_as(StandardOptions).runner
    engine = runner.rpartition(".")[2].lower().removesuffix("runner")
    if engine == "dask":
        _run_on_dask(transform, flags)
        return
    if engine in ("flink", "spark"):
        _require_job_server(runner, flags)
    beam_internals.watch_worker_processes()
    try:
        _wait(_start(transform, flags))
    except RuntimeError as error:
        if beam_internals.WORKER_DIED not in str(error):
            raise
        raise CroplineError(
            "A Beam worker process died, perhaps for lack of memory. Run the same command again, "
            "or with a lower beam.workers."
        ) from error


def _require_job_server(runner: str, flags: Sequence[str]) -> None:
    """Beam would download a job server, and only then find that it can't start it."""
    options = PipelineOptions(list(flags)).get_all_options()
    without_java = "job_endpoint", "flink_submit_uber_jar", "spark_submit_uber_jar"
    if not any(map(options.get, without_java)) and not shutil.which("java"):
        raise InputError(
            f"beam.options: {runner} starts its job server with Java, and there is none here. Run "
            "Beam's job server beside your cluster, and add --job_endpoint=HOST:8099."
        )


def _start(transform: Any, flags: Sequence[str]) -> Any:
    try:
        pipeline = beam.Pipeline(options=PipelineOptions(list(flags)))
    except ValueError as error:
        raise InputError(f"beam.options: {error}") from error
    _ = pipeline | transform
    return pipeline.run()


def _wait(job: Any) -> None:
    try:
        with sigterm_as_error():  # Or this process would end at once, and leave the job running.
            job.wait_until_finish()
    except BaseException:
        try:
            job.cancel()
        except Exception as error:  # Each runner has its own kinds.
            log.warning("The Beam job couldn't be cancelled, and may still run: %s", error)
        raise


def _run_on_dask(transform: Any, flags: Sequence[str]) -> None:
    from distributed import KilledWorker

    # By default the runner gives 128 tasks at a time to one worker, which is most jobs whole.
    if not any(flag.startswith("--dask_npartitions") for flag in flags):
        flags = ["--dask_partition_size=1", *flags]
    try:
        job = _start(transform, [*flags, f"--runner={_DASK_RUNNER}"])
    except OSError as error:
        raise CroplineError(
            f"The Dask scheduler can't be reached: {error}. Check --dask_client_address in "
            "beam.options."
        ) from error
    try:
        if not job.client.nthreads():
            log.warning("The Dask scheduler has no worker, so this stage waits for one.")
        _wait(job)
    except KilledWorker as error:
        raise CroplineError(
            f"One task was on {error.allowed_failures + 1} Dask workers when they died, the last "
            f"at {error.last_worker.address}. See their logs: they may need more memory."
        ) from error
    except CancelledError as error:
        raise CroplineError(
            "The Dask scheduler went away, or cancelled the job. Run the same command again."
        ) from error
    finally:
        # The runner connects anew for each job, and closes nothing.
        job.client.close()
