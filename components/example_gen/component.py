"""ExampleGen's interface."""

import pickle
from typing import Any

from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable import data_types
from tfx.types.standard_artifacts import Examples

from components.core.artifacts.manifest import Manifest
from components.core.errors import some
from components.core.progress import log
from components.core.recipe.data import Data
from components.core.recipe.schema import Beam
from components.core.stage import metadata_json
from components.core.stage.component import (
    Channels,
    RunSettings,
    StageComponent,
    StageDriver,
    as_json,
    runtime_of,
)
from components.core.storage import files
from components.example_gen import assignments, reuse
from components.example_gen.executor import SPLIT_VERSION, Executor, listing_file, source_of
from components.example_gen.ingestion import ImageSource
from components.example_gen.source import Source


class Driver(StageDriver):
    CODE_VERSION = reuse.CHECK_VERSION

    def state(self, info: data_types.ExecutionInfo) -> str:
        runtime = runtime_of(info.pipeline_node)
        self._listed: dict[str, Source] = {}
        if runtime["fingerprint"]:
            return str(runtime["fingerprint"])
        source = source_of(metadata_json.loads(info.exec_properties["settings"]), runtime)
        if source.data.split_version in self._stored_split_versions(info, source):
            assignments.warn_if_gone(runtime["workspace"], source.data.split_version)
        self._listed[fingerprint := source.fingerprint()] = source
        return fingerprint

    def _stored_split_versions(self, info: data_types.ExecutionInfo, source: Source) -> set[int]:
        """Returns each `data.split_version` whose splits an earlier run has stored."""
        with self._mlmd_connection as handle:
            earlier = [each.custom_properties for each in self.artifacts(handle.store, info)]
        versions = {own[SPLIT_VERSION].int_value for own in earlier if SPLIT_VERSION in own}
        # The first release didn't note the version, and stored splits only for images.
        is_unnoted = any("digest" in own and SPLIT_VERSION not in own for own in earlier)
        return versions | {1} if is_unnoted and isinstance(source, ImageSource) else versions

    def is_provisional(self, artifact: Any) -> bool:
        """A file that was away for a moment may be back. `--resume` takes what there is."""
        is_provisional = bool(self._listed and artifact.custom_properties["provisional"].int_value)
        if "bit_depth" not in artifact.custom_properties:
            # The first release stored images of 10 and 12 bits as nearly black.
            images = (own for own in self._listed.values() if isinstance(own, ImageSource))
            is_provisional |= any(source.may_use_fewer_bits for source in images)
        if not is_provisional:
            self._tell_new_doubts(artifact.uri)
        return is_provisional

    def _tell_new_doubts(self, examples: str) -> None:
        """An unused label file changes no example, so the cached audit can't know of a new one."""
        doubts = [doubt for source in self._listed.values() for doubt in source.doubts]
        audited = Manifest.load(examples).overview.doubts if doubts else []
        for doubt in doubts:
            if doubt not in audited:
                log.warning("%s", doubt.message)
                log.warning("    %s", some(doubt.paths))

    def before_execution(self, info: data_types.ExecutionInfo) -> None:
        for fingerprint, source in self._listed.items():
            path = listing_file(info.output_dict["examples"][0].uri, fingerprint)
            files.write(path, pickle.dumps(source))


class ExampleGen(StageComponent):
    """Turns images or feature records into `examples`: TFRecords per split, and a manifest.

    `workspace` holds the images' splits and corrections. `fingerprint`, that of an earlier
    run, takes that run's examples whatever the source holds now.
    """

    OUTPUTS = {"examples": Examples}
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
        # The paths are not in the key: data that was moved is the same data.
        paths = data.model_dump(include={"path", "corrections"})
        settings = as_json(
            data=data.model_dump(mode="json", exclude=set(paths)), targets=data.targets
        )
        folders = {**paths, "workspace": workspace, "code_folder": code_folder}
        super().__init__(settings, as_json(**folders, beam=beam, fingerprint=fingerprint))


def node(run: RunSettings, channels: Channels) -> ExampleGen:
    return ExampleGen(
        run.recipe.data,
        workspace=run.workspace,
        code_folder=run.recipe.code_folder,
        beam=run.recipe.beam,
        fingerprint=run.fingerprint,
    )
