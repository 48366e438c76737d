"""Every use of the private interface of TFX's runner and launcher."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from apache_beam.options.pipeline_options import StandardOptions
from tfx.orchestration.beam import beam_dag_runner

from components.core.stage import beam_internals
from components.core.stage.beam_workers import LOCAL_RUNNER

# Beam pickles each node, so the function that they share can't be their attribute.
_launch: ContextVar[Callable[[str], None]] = ContextVar("launch")


class _Node(beam_dag_runner.PipelineNodeAsDoFn):
    def _run_node(self) -> None:
        _launch.get()(self._node_id)


class _Runner(beam_dag_runner.BeamDagRunner):
    _PIPELINE_NODE_DO_FN_CLS = _Node


def run_on_beam(pipeline: Any, launch: Callable[[str], None]) -> None:
    """Has BeamDagRunner call `launch` with the id of each node, in the order of the DAG."""
    _launch.set(launch)
    # BeamDagRunner takes no options, so Beam's default is the only way to name its runner.
    before, StandardOptions.DEFAULT_RUNNER = StandardOptions.DEFAULT_RUNNER, LOCAL_RUNNER
    try:
        with beam_internals.starting_quickly():
            _Runner().run_with_ir(pipeline)
    finally:
        StandardOptions.DEFAULT_RUNNER = before


def needs_execution(launcher: Any) -> bool:
    """Does the first half of a launch: it records a cache hit, or leaves the execution waiting."""
    return bool(launcher._prepare_execution().is_execution_needed)
