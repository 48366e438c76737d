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

from components.core.models import cuda, gpu_setup
from components.core.recipe import Recipe
from components.core.registry import serving
from components.core.stage.component import RunSettings
from components.core.stages import DATA_STAGES, GPU_STAGES, STAGES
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
        self._run = RunSettings(recipe, *folders, **options)
        gpu_setup.configure(recipe.resources)  # Before any stage starts TensorFlow.
        self._history = history.History(workspace)
        self.pipeline = self._compiled()
        for stage, step in self._steps.items():
            if step.is_done:
                result.add(stage, step)

    @property
    def stages(self) -> list[str]:
        """All that this run has a use for."""
        return list(self._nodes)

    def launch(self, stage: str, before: Callable[[], None] = lambda: None) -> None:
        """Runs a stage, unless the run has no use for it or waits. It calls `before` first."""
        if not self._is_due(stage):
            return
        self._observer.started(stage, self.stages)
        started = time.perf_counter()
        before()
        gpus = 0 if stage in DATA_STAGES else None  # Beam's processes need none to prepare data.
        with self._result.workspace.entered(), cuda.limited_to(gpus):
            self._tfx_launcher(stage).launch()
        self._add_to_result(stage, time.perf_counter() - started)
        self._observer.finished(stage, self._result)

    def gpu_stages_with_work(self) -> list[str]:
        """Returns those that need a pod. One that has work, but none for a GPU, is run at once."""
        # A stage between them makes an input of the next, so its cache is looked up too.
        last = max(map(STAGES.index, GPU_STAGES))
        due = [stage for stage in STAGES[len(DATA_STAGES) : last + 1] if self._is_due(stage)]
        for place, stage in enumerate(due):
            with self._result.workspace.entered():
                if not tfx_internals.needs_execution(self._tfx_launcher(stage)):
                    self._add_to_result(stage)
                    continue
                needs_gpu = getattr(dag.MODULES[stage], "needs_gpu", None)
                if needs_gpu is None or needs_gpu(self._run, self._result.outputs):
                    # The later ones will have a new input.
                    return [later for later in due[place:] if later in GPU_STAGES]
            self.launch(stage)
        return []

    def _add_to_result(self, stage: str, seconds: float | None = None) -> None:
        self._result.add(stage, self._steps.get(stage), seconds)

    def _compiled(self) -> Any:
        pipeline = dag.compiled(self._run, self._result.workspace)
        run_id = {PIPELINE_RUN_ID_PARAMETER_NAME: self._result.id}
        runtime_parameter_utils.substitute_runtime_parameter(pipeline, run_id)
        return pipeline

    @property
    def _steps(self) -> dict[str, history.Step]:
        return self._history.run(self._result.id).steps

    @property
    def _nodes(self) -> dict[str, Any]:
        return {n.pipeline_node.node_info.id: n.pipeline_node for n in self.pipeline.nodes}

    def _is_due(self, stage: str) -> bool:
        """Also brings the pipeline up to date with what is known only once the run has begun."""
        run = self._run._replace(kind=self._result.kind or self._run.kind)
        if stage not in DATA_STAGES:
            run = run._replace(recipe=self._result.workspace.pinned(run.recipe, run.kind))
        if run != self._run:
            self._run = run
            self.pipeline = self._compiled()
        if stage == "embedder" and stage in self._nodes and not run.ignores_limits:
            run.recipe.training.check_solvable()  # Before the time for embedding is spent.
        return stage in self._nodes and not self._waits_before(stage)

    def _waits_before(self, stage: str) -> bool:
        run, result = self._run, self._result
        # Once a later stage has begun, the run has passed the point where it could wait.
        is_undecided = stage not in DATA_STAGES and len(self._steps) == len(DATA_STAGES)
        if is_undecided and not (run.fresh or run.accept or run.fingerprint or result.waiting):
            examples = result.outputs["transformed_examples"]
            result.waiting = waiting.reason(run.recipe, examples, result.workspace.serving)
        return bool(result.waiting)

    def _tfx_launcher(self, stage: str) -> Any:
        deployment = runner_utils.extract_local_deployment_config(self.pipeline)
        return launcher.Launcher(
            pipeline_node=self._nodes[stage],
            mlmd_connection=metadata.Metadata(history.connection(self._result.workspace)),
            pipeline_info=self.pipeline.pipeline_info,
            pipeline_runtime_spec=self.pipeline.runtime_spec,
            executor_spec=runner_utils.extract_executor_spec(deployment, stage),
            custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, stage),
        )
