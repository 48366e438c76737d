"""ExampleGen's interface."""

from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable import data_types
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter

from components.example_gen import reuse
from components.example_gen.executor import LISTED, Executor, source_of
from components.example_gen.source import Source
from components.recipe.data import Data
from components.recipe.schema import Beam
from components.stage import ledger
from components.stage.component import PARAMETERS, StageDriver, as_json, runtime_of


class Spec(types.ComponentSpec):
    PARAMETERS = PARAMETERS
    INPUTS: dict[str, ChannelParameter] = {}
    OUTPUTS = {"examples": ChannelParameter(type=standard_artifacts.Examples)}


class Driver(StageDriver):
    CODE_VERSION = reuse.CHECK_VERSION

    def state(self, info: data_types.ExecutionInfo) -> str:
        runtime = runtime_of(info.pipeline_node)
        self._listed: dict[str, Source] = {}
        if runtime["fingerprint"]:
            return str(runtime["fingerprint"])
        source = source_of(ledger.loads(info.exec_properties["settings"]), runtime)
        self._listed[fingerprint := source.fingerprint()] = source
        return fingerprint

    def is_provisional(self, artifact: Any) -> bool:
        """A file that was away for a moment may be back. `--resume` takes what there is."""
        return bool(self._listed and artifact.custom_properties["provisional"].int_value)

    def hand_over(self) -> None:
        LISTED.update(self._listed)


class ExampleGen(base_component.BaseComponent):
    """Turns images or feature records into `examples`: TFRecords per split, and a manifest.

    `workspace` is where the images' splits are remembered. `fingerprint`, that of an earlier
    run, takes that run's examples whatever the source holds now.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        data: Data,
        *,
        workspace: str = ".",
        code_folder: str = ".",
        beam: Beam | None = None,
        fingerprint: str = "",
    ) -> None:
        # The path is not in the key: data that was moved is the same data.
        spec = Spec(
            settings=as_json(
                data=data.model_dump(mode="json", exclude={"path"}), targets=data.targets
            ),
            runtime=as_json(
                path=data.path,
                workspace=workspace,
                code_folder=code_folder,
                beam=beam,
                fingerprint=fingerprint,
            ),
            examples=types.Channel(type=standard_artifacts.Examples),
        )
        super().__init__(spec)
