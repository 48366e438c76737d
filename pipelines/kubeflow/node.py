"""Launches one node of the TFX pipeline, as a runner would."""

import logging
import re
from typing import Any

from tfx.dsl.compiler import constants
from tfx.orchestration import metadata
from tfx.orchestration.local import runner_utils
from tfx.orchestration.portable import launcher, runtime_parameter_utils

from components.recipe import Recipe
from pipelines import dag, history
from pipelines.workspace import Workspace

# TFX warns of these at every launch, and nothing is wrong.
_NEEDLESS = re.compile("property_predicate is not supported|Fallback to non-ZetaSQL")
logging.getLogger("absl").addFilter(lambda record: not _NEEDLESS.search(str(record.msg)))


class Node:
    def __init__(
        self, stage: str, recipe: Recipe, workspace: Workspace, run: str, accept: str = ""
    ) -> None:
        pipeline = dag.compiled(recipe, workspace, until=stage, accept=accept)
        runtime_parameter_utils.substitute_runtime_parameter(
            pipeline, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run}
        )
        deployment = runner_utils.extract_local_deployment_config(pipeline)
        self._workspace = workspace
        self._launcher: Any = launcher.Launcher(
            pipeline_node=pipeline.nodes[-1].pipeline_node,
            mlmd_connection=metadata.Metadata(history.connection(workspace)),
            pipeline_info=pipeline.pipeline_info,
            pipeline_runtime_spec=pipeline.runtime_spec,
            executor_spec=runner_utils.extract_executor_spec(deployment, stage),
            custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, stage),
        )

    def launch(self) -> None:
        with self._workspace.entered():
            self._launcher.launch()

    def has_work(self) -> bool:
        """The first half of a launch. It records a cache hit, or leaves the execution waiting."""
        with self._workspace.entered():
            return bool(self._launcher._prepare_execution().is_execution_needed)
