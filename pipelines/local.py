"""Runs the pipeline on this machine, under TFX's BeamDagRunner."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from apache_beam.options.pipeline_options import StandardOptions
from tfx.orchestration.beam import beam_dag_runner

from components.errors import CroplineError
from components.progress import log
from components.recipe import Recipe
from components.stage.beam_workers import LOCAL_RUNNER
from pipelines import dag
from pipelines.history import History
from pipelines.result import Observer, RunResult, StageResult
from pipelines.workspace import Workspace


@dataclass
class _Run:
    result: RunResult
    observer: Observer
    failure: BaseException | None = None


# Beam pickles each node, so what the nodes share can't be their attribute.
_current: ContextVar[_Run] = ContextVar("run")


class _Node(beam_dag_runner.PipelineNodeAsDoFn):
    def _run_node(self) -> None:
        current, stage = _current.get(), self._node_id
        if current.failure:
            return
        try:
            current.observer.started(stage)
            started = time.perf_counter()
            super()._run_node()
            seconds = time.perf_counter() - started
            # TFX's launcher returns as usual when an input is missing.
            run_id = self._pipeline_runtime_spec.pipeline_run_id.field_value.string_value
            state, outputs = History(current.result.workspace).outcome(run_id, stage)
            if state == "unfinished":
                raise CroplineError(
                    f"The {stage} stage couldn't start: one of its inputs is missing."
                )
            current.result.stages[stage] = StageResult(state, seconds, outputs)
            current.observer.finished(stage, current.result)
        except BaseException as error:  # Kept from Beam, which would rewrite its type and message.
            current.failure = error


class _Runner(beam_dag_runner.BeamDagRunner):
    _PIPELINE_NODE_DO_FN_CLS = _Node


@contextlib.contextmanager
def _on_local_runner() -> Iterator[None]:
    """BeamDagRunner takes no options, so the default is the only way to name its runner."""
    before, StandardOptions.DEFAULT_RUNNER = StandardOptions.DEFAULT_RUNNER, LOCAL_RUNNER
    try:
        yield
    finally:
        StandardOptions.DEFAULT_RUNNER = before


def run(
    recipe: Recipe,
    workspace: Workspace,
    *,
    until: str = "pusher",
    fresh: bool = False,
    resume: bool = False,
    observer: Observer | None = None,
) -> RunResult:
    workspace.prepare(recipe.data.path)
    current = _Run(RunResult(workspace), observer or Observer())
    with workspace.locked(), contextlib.chdir(workspace.folder), _on_local_runner():
        fingerprint = History(workspace).interrupted_data() if resume else None
        if resume and fingerprint is None:
            log.info("No training was interrupted, so this is an ordinary run.")
        _current.set(current)
        _Runner().run_with_ir(dag.compiled(recipe, until, fresh, fingerprint or ""))
    if current.failure:
        raise current.failure
    return current.result
