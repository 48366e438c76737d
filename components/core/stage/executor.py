"""What every executor does around its own work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfx.dsl.components.base import base_executor
from tfx.types import Artifact, artifact_utils

from components.core.errors import CroplineError, some
from components.core.recipe.schema import Beam
from components.core.stage import metadata_json, sealing
from components.core.stage.beam_workers import BeamWorkers
from components.core.stage.component import KEY, runtime_of
from components.core.storage import files
from components.core.storage.records import DamagedRecordError

SECONDS = "seconds"  # An artifact's property: how long it took to make.


@dataclass(frozen=True)
class Execution:
    inputs: dict[str, Artifact]
    outputs: dict[str, Artifact]
    properties: dict[str, Any]
    runtime: dict[str, Any]
    scratch: str
    run_id: str

    @property
    def settings(self) -> dict[str, Any]:
        return dict(metadata_json.loads(self.properties["settings"]))

    # Absolute, since workers may have another working directory.
    def input(self, name: str) -> str:
        return files.absolute(self.inputs[name].uri)

    def output(self, name: str) -> str:
        return files.absolute(self.outputs[name].uri)

    def previous(self, name: str) -> sealing.Previous | None:
        return next(sealing.Previous.beside(self.output(name)), None)

    @property
    def workspace(self) -> str:
        return files.absolute(self.runtime["workspace"])

    def workers(self) -> BeamWorkers:
        return BeamWorkers(self.scratch, Beam.model_validate(self.runtime["beam"]))


class StageExecutor(base_executor.BaseExecutor):
    def execute(self, execution: Execution) -> None:
        raise NotImplementedError

    def Do(  # noqa: N802
        self,
        input_dict: dict[str, list[Artifact]],
        output_dict: dict[str, list[Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        execution = Execution(
            inputs={name: artifacts[0] for name, artifacts in input_dict.items() if artifacts},
            outputs={name: artifacts[0] for name, artifacts in output_dict.items()},
            properties=exec_properties,
            runtime=runtime_of(self._context.pipeline_node),
            scratch=files.absolute(self._context.get_tmp_path()),
            run_id=self._context.pipeline_run_id,
        )
        # A retry gets the folders of the attempt that was killed.
        for name in execution.outputs:
            for left in files.names(execution.output(name)):
                files.remove(files.join(execution.output(name), left))
        started = time.perf_counter()
        try:
            self.execute(execution)
        except DamagedRecordError as error:
            read = map(execution.input, execution.inputs)
            if damaged := [
                path for folder in read for path in sealing.empty_damaged_shards(folder)
            ]:
                raise CroplineError(
                    f"{some(damaged)} is damaged: a record doesn't match its checksum. Run the "
                    "same command again, and it is made anew."
                ) from error
            raise
        for name, artifact in execution.outputs.items():
            sealing.seal(execution.output(name))
            artifact.set_string_custom_property(KEY, exec_properties[KEY])
            artifact.set_float_custom_property(SECONDS, time.perf_counter() - started)
        # TFX records these with the execution, and the cache has been asked by now.
        exec_properties["runtime"] = metadata_json.dumps(execution.runtime)


def describe_examples(examples: Artifact, splits: Sequence[str]) -> None:
    """`file_format` stays unset: stock components then read uncompressed TFRecords."""
    examples.split_names = artifact_utils.encode_split_names(list(splits))
    examples.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
