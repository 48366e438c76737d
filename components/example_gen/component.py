"""ExampleGen's interface."""

import json

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable import data_types
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter

from components.example_gen.executor import Executor, data_of
from components.example_gen.sources import list_source
from components.recipe.data import Data
from components.recipe.schema import Beam
from components.stage.component import PARAMETERS, StageDriver, as_json, runtime_of


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS: dict[str, ChannelParameter] = {}
    OUTPUTS = {"examples": ChannelParameter(type=standard_artifacts.Examples)}


class Driver(StageDriver):
    def state(self, info: data_types.ExecutionInfo) -> str:
        runtime = runtime_of(info.pipeline_node)
        data = data_of(json.loads(info.exec_properties["settings"]), runtime)
        return runtime["fingerprint"] or list_source(data).fingerprint()


class ExampleGen(base_component.BaseComponent):
    """Turns a source of labelled images into `examples`: TFRecords per split, and a manifest.

    `workspace` is where the images' splits are remembered. `fingerprint`, that of an earlier
    run, takes that run's examples whatever the source holds now.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self, data: Data, *, workspace: str = ".", beam: Beam | None = None, fingerprint: str = ""
    ) -> None:
        # The path is not in the key: data that was moved is the same data.
        spec = Spec(
            settings=as_json(data=data.model_dump(mode="json", exclude={"path"})),
            runtime=as_json(
                path=data.path, workspace=workspace, beam=beam, fingerprint=fingerprint
            ),
            examples=types.Channel(type=standard_artifacts.Examples),
        )
        super().__init__(spec)
