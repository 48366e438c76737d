"""Runs the pipeline on this machine, under TFX's BeamDagRunner."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from apache_beam.options.pipeline_options import StandardOptions
from tfx.orchestration.beam import beam_dag_runner

from components.progress import log
from components.recipe import Recipe
from components.stage.beam_workers import LOCAL_RUNNER
from pipelines import dag, stages, waiting
from pipelines.history import History
from pipelines.lock import locked
from pipelines.result import Observer, RunResult
from pipelines.workspace import Workspace


@dataclass
class _Run:
    recipe: Recipe
    result: RunResult
    history: History
    observer: Observer
    may_wait: bool
    failure: BaseException | None = None


# Beam pickles each node, so what the nodes share can't be their attribute.
_current: ContextVar[_Run] = ContextVar("run")


class _Node(beam_dag_runner.PipelineNodeAsDoFn):
    def _run_node(self) -> None:
        current, stage = _current.get(), self._node_id
        result = current.result
        if current.failure or result.waiting:
            return
        try:
            current.observer.started(stage)
            started = time.perf_counter()
            super()._run_node()
            seconds = time.perf_counter() - started
            result.id = self._pipeline_runtime_spec.pipeline_run_id.field_value.string_value
            result.add(stage, current.history.steps(result.id).get(stage), seconds)
            current.observer.finished(stage, result)
            if stage == "transform" and current.may_wait:
                result.waiting = waiting.reason(current.recipe, result)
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
    accept: str = "",
    observer: Observer | None = None,
) -> RunResult:
    workspace.prepare(recipe)
    with locked(workspace, "run"), workspace.entered(), _on_local_runner():
        history = History(workspace)
        interrupted = history.interrupted() if resume else None
        if resume and not interrupted:
            log.info("No training was interrupted, so this is an ordinary run.")
        data = interrupted["example_gen"].fact("examples", "fingerprint") if interrupted else ""
        may_wait = not (fresh or accept or interrupted) and "trainer" in stages.up_to(until)
        current = _Run(recipe, RunResult(workspace), history, observer or Observer(), may_wait)
        _current.set(current)
        _Runner().run_with_ir(dag.compiled(recipe, workspace, until, fresh, data, accept))
    if current.failure:
        raise current.failure
    return current.result
