"""Launches the stages of one run. The local runner and the Kubeflow tasks both use it."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any

from tfx.dsl.compiler.constants import PIPELINE_RUN_ID_PARAMETER_NAME
from tfx.orchestration import metadata
from tfx.orchestration.local import runner_utils
from tfx.orchestration.portable import launcher, runtime_parameter_utils

from components.core.recipe import Recipe
from components.core.registry import serving
from components.core.stage.component import RunSettings
from components.core.stages import DATA_STAGES
from components.trainer import waiting
from pipelines import dag, history, tfx_internals
from pipelines.result import Observer, RunResult

# TFX warns of these at every launch, and nothing is wrong.
_NEEDLESS = re.compile("property_predicate is not supported|Fallback to non-ZetaSQL")
logging.getLogger("absl").addFilter(lambda record: not _NEEDLESS.search(str(record.msg)))


class Launcher:
    """Fills `result` as stages finish. `options` are the further fields of `RunSettings`."""

    def __init__(
        self, recipe: Recipe, result: RunResult, observer: Observer, **options: Any
    ) -> None:
        self._result, self._observer, workspace = result, observer, result.workspace
        folders = workspace.from_inside("."), workspace.from_inside(serving.FOLDER)
        self._run = RunSettings(workspace.settled(recipe), *folders, **options)
        self._history = history.History(workspace)
        self.pipeline = dag.compiled(self._run, workspace)
        runtime_parameter_utils.substitute_runtime_parameter(
            self.pipeline, {PIPELINE_RUN_ID_PARAMETER_NAME: result.id}
        )
        for stage, step in self._history.steps(result.id).items():
            if step.is_done:
                result.add(stage, step)

    def launch(self, stage: str, before: Callable[[], None] = lambda: None) -> None:
        """Runs a stage, unless the run waits for more data. It calls `before` first."""
        if self._waits_before(stage):
            return
        self._observer.started(stage)
        started = time.perf_counter()
        before()
        with self._result.workspace.entered():
            self._tfx_launcher(stage).launch()
        step = self._history.steps(self._result.id).get(stage)
        self._result.add(stage, step, time.perf_counter() - started)
        self._observer.finished(stage, self._result)

    def has_work(self, stage: str) -> bool:
        """Says whether `launch` would run the stage, and not just take it from the cache."""
        if self._waits_before(stage):
            return False
        with self._result.workspace.entered():
            return tfx_internals.needs_execution(self._tfx_launcher(stage))

    def _waits_before(self, stage: str) -> bool:
        run, result = self._run, self._result
        # Once a later stage has begun, the run has passed the point where it could wait.
        is_undecided = stage not in DATA_STAGES and len(self._history.steps(result.id)) == len(
            DATA_STAGES
        )
        if is_undecided and not (run.fresh or run.accept or run.fingerprint or result.waiting):
            examples = result.stages["transform"].outputs["transformed_examples"]
            result.waiting = waiting.reason(run.recipe, examples, result.workspace.serving)
        return bool(result.waiting)

    def _tfx_launcher(self, stage: str) -> Any:
        nodes = {entry.pipeline_node.node_info.id: entry for entry in self.pipeline.nodes}
        deployment = runner_utils.extract_local_deployment_config(self.pipeline)
        return launcher.Launcher(
            pipeline_node=nodes[stage].pipeline_node,
            mlmd_connection=metadata.Metadata(history.connection(self._result.workspace)),
            pipeline_info=self.pipeline.pipeline_info,
            pipeline_runtime_spec=self.pipeline.runtime_spec,
            executor_spec=runner_utils.extract_executor_spec(deployment, stage),
            custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, stage),
        )
