"""Turns a stage's work, which is a typed function of plain inputs, into a TFX executor.

Each parameter of the function gets its value by its name:

    the name of an input     that artifact's folder. For a model, it is the SavedModel's
    the name of an output    an empty folder to write it in
    a key of the component's `settings` or `runtime`
                             that value, as the type that the parameter is annotated with
    input_properties         the `Properties` of the inputs
    previous                 the newest earlier artifact of the first output, or None
    run_id                   the run's id
    state                    what the driver's `state` returned
    workers                  Beam workers, as `beam` in `runtime` sets them

The function may return `Properties` for its outputs.
"""

import inspect
import pkgutil
import time
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import TypeAdapter
from tfx.dsl.components.base import base_executor
from tfx.types import Artifact, artifact_utils, standard_artifacts

from components.core.errors import CroplineError, some
from components.core.recipe.data import SPLITS
from components.core.recipe.schema import Beam
from components.core.stage import sealing
from components.core.stage.beam_workers import BeamWorkers
from components.core.stage.metadata import KEY, SECONDS, from_json, properties_of, to_json
from components.core.stage.model_folder import saved_model_in
from components.core.storage import files
from components.core.storage.records import DamagedRecordError

Result = TypeVar("Result")
Artifacts = dict[str, list[Artifact]]  # As TFX gives them. Each of ours is a list of one.


def _folder(artifact: Artifact) -> str:
    """The path is absolute, since workers may have another working directory."""
    return files.absolute(artifact.uri)


class Arguments:
    """Holds what the functions of one execution of a stage may ask for."""

    def __init__(
        self, node: Any, settings: str, inputs: Artifacts, outputs: Artifacts, run_id: str
    ) -> None:
        self.inputs = {name: given[0] for name, given in inputs.items() if given}
        self.outputs = {name: given[0] for name, given in outputs.items()}
        # The node has it as it was compiled, before the driver blanked it.
        runtime = node.parameters.parameters["runtime"].field_value.string_value
        self.runtime: dict[str, Any] = from_json(runtime)
        self._from_json = from_json(settings) | self.runtime

        self._plain: dict[str, Any] = {"run_id": run_id}
        for name, artifact in (self.inputs | self.outputs).items():
            self._plain[name] = _folder(artifact)
        for name, artifact in self.inputs.items():
            if artifact.type_name == standard_artifacts.Model.TYPE_NAME:
                self._plain[name] = saved_model_in(_folder(artifact))
        self._plain["input_properties"] = {
            name: properties_of(artifact.mlmd_artifact) for name, artifact in self.inputs.items()
        }
        if "workspace" in self.runtime:
            self._plain["workspace"] = files.absolute(self.runtime["workspace"])

    def call(self, function: Callable[..., Result], **more: Any) -> Result:
        """Calls a function with those of the values, and of `more`, that it has parameters for."""
        plain, chosen = self._plain | more, {}
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            if name in plain:
                chosen[name] = plain[name]
            elif name in self._from_json:
                wanted = TypeAdapter(parameter.annotation)
                chosen[name] = wanted.validate_python(self._from_json[name])
        return function(**chosen)


class StageExecutor(base_executor.BaseExecutor):
    """The executor of every stage. It calls the function that `runtime` names as `work`."""

    def Do(  # noqa: N802
        self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]
    ) -> None:
        node, run_id = self._context.pipeline_node, self._context.pipeline_run_id
        arguments = Arguments(node, exec_properties["settings"], input_dict, output_dict, run_id)
        # A retry gets the folders of the attempt that was killed.
        for folder in map(_folder, arguments.outputs.values()):
            for left in files.names(folder):
                files.remove(files.join(folder, left))
        started = time.perf_counter()
        try:
            properties = self._work(arguments, exec_properties["state"]) or {}
        except DamagedRecordError as error:
            _report_damaged_inputs(arguments, error)
            raise
        for name, artifact in arguments.outputs.items():
            sealing.seal(_folder(artifact))
            if artifact.type_name == standard_artifacts.Examples.TYPE_NAME:
                _describe_examples(artifact)
            usual = {KEY: exec_properties[KEY], SECONDS: time.perf_counter() - started}
            _set_properties(artifact, properties.get(name, {}) | usual)
        # TFX records these with the execution, and the cache has been asked by now.
        exec_properties["runtime"] = to_json(arguments.runtime)

    def _work(self, arguments: Arguments, state: str) -> Any:
        scratch = files.absolute(self._context.get_tmp_path())
        workers = BeamWorkers(scratch, Beam.model_validate(arguments.runtime.get("beam")))
        first_output = _folder(next(iter(arguments.outputs.values())))
        previous = next(sealing.SealedArtifact.beside(first_output), None)
        work = pkgutil.resolve_name(arguments.runtime["work"])
        return arguments.call(work, state=state, workers=workers, previous=previous)


def _report_damaged_inputs(arguments: Arguments, cause: DamagedRecordError) -> None:
    folders = map(_folder, arguments.inputs.values())
    if damaged := [path for folder in folders for path in sealing.empty_damaged_shards(folder)]:
        raise CroplineError(
            f"{some(damaged)} is damaged: a record doesn't match its checksum. Run the "
            "same command again, and it is made anew."
        ) from cause


def _describe_examples(examples: Artifact) -> None:
    """`file_format` stays unset: stock components then read uncompressed TFRecords."""
    present = files.names(_folder(examples))
    splits = [split for split in SPLITS if f"Split-{split}" in present]
    examples.split_names = artifact_utils.encode_split_names(splits)
    examples.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")


def _set_properties(artifact: Artifact, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, str):
            artifact.set_string_custom_property(name, value)
        elif isinstance(value, float):
            artifact.set_float_custom_property(name, value)
        else:
            artifact.set_int_custom_property(name, int(value))
