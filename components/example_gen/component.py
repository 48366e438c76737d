"""ExampleGen's interface."""

from typing import Any

from tfx.types.standard_artifacts import Examples

from components.core.artifacts.manifest import Manifest
from components.core.errors import some
from components.core.progress import log
from components.core.recipe.data import Data
from components.core.recipe.schema import Beam
from components.core.stage.component import Channels, RunSettings, StageComponent, StageDriver
from components.example_gen import assignments, reuse
from components.example_gen.executor import SPLIT_VERSION, from_driver, ingest
from components.example_gen.ingestion import ImageSource
from components.example_gen.source import Source, listed_already, open_source


class Driver(StageDriver):
    CODE_VERSION = reuse.CHECK_VERSION

    def state(self, data: Data, workspace: str, code_folder: str, fingerprint: str) -> str:
        """Lists the source and returns its fingerprint, unless `--resume` has given one."""
        self._source: Source | None = None
        if fingerprint:
            return fingerprint
        self._source = listed_already.get() or open_source(data, code_folder, workspace)
        listed_already.set(None)
        if data.split_version in self._stored_split_versions():
            assignments.warn_if_gone(workspace, data.split_version)
        return self._source.fingerprint()

    def _stored_split_versions(self) -> set[int]:
        """Returns each `data.split_version` whose splits an earlier run has stored."""
        earlier = self.earlier_properties()
        versions = {own[SPLIT_VERSION] for own in earlier if SPLIT_VERSION in own}
        # The first release didn't note the version, and stored splits only for images.
        is_unnoted = any("digest" in own and SPLIT_VERSION not in own for own in earlier)
        return versions | {1} if is_unnoted and isinstance(self._source, ImageSource) else versions

    def is_provisional(self, folder: str, properties: dict[str, Any]) -> bool:
        """A file that was away for a moment may be back. `--resume` takes what there is."""
        if self._source is None:
            return False
        if not properties["provisional"]:
            _tell_new_doubts(self._source, folder)
        return bool(properties["provisional"])

    def before_execution(self) -> None:
        from_driver.set(self._source)


def _tell_new_doubts(source: Source, examples: str) -> None:
    """An unused label file changes no example, so the cached audit can't know of its warning."""
    audited = Manifest.overview_of(examples).doubts if source.doubts else []
    for doubt in source.doubts:
        if doubt not in audited:
            log.warning("%s", doubt.message)
            log.warning("    %s", some(doubt.paths))


class ExampleGen(StageComponent):
    """Turns images or feature records into `examples`: TFRecords per split, and a manifest.

    `workspace` holds the images' splits and corrections. `fingerprint`, that of an earlier
    run, takes that run's examples whatever the source holds now.
    """

    OUTPUTS = {"examples": Examples}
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
        values = data.model_dump(mode="json") | {"targets": data.targets, "inputs": data.inputs}
        values |= {"keeps_unlabelled": True} if data.keeps_unlabelled else {}
        # The paths are not in the key: data that was moved is the same data.
        keyed = {key: value for key, value in values.items() if key not in ("path", "corrections")}
        runtime = {
            "data": values | {"crop_mode": data.crop_mode},  # It only settles a doubt.
            "path": data.path,  # For `cropline runs`.
            "workspace": workspace,
            "code_folder": code_folder,
            "beam": beam,
            "fingerprint": fingerprint,
        }
        super().__init__(ingest, inputs={}, settings={"data": keyed}, runtime=runtime)


def node(run: RunSettings, channels: Channels) -> ExampleGen:
    return ExampleGen(
        run.recipe.data,
        workspace=run.workspace,
        code_folder=run.recipe.code_folder,
        beam=run.recipe.beam,
        fingerprint=run.fingerprint,
    )
