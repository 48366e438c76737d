"""The commands that look after a workspace, here or on the cluster.

Each has a result as JSON, which is worked out here or by the same command in a pod, and then shown.
"""

import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.core.errors import InputError
from components.core.progress import log
from components.core.storage import files
from cropline import output_files
from cropline.cli import upkeep_wording as worded
from cropline.cli.kubeflow import plan_of
from cropline.cli.options import WORKSPACE, Json, OnCluster, Overrides, Version, WorkspaceFolder
from cropline.cli.terminal import open_in_browser, screen

if TYPE_CHECKING:
    from pipelines.kubeflow.remote import Remote
    from pipelines.workspace import Workspace


def _on_cluster(cluster: str, overrides: list[str] | None) -> AbstractContextManager["Remote"]:
    plan = plan_of(cluster, overrides)
    from pipelines.kubeflow import remote

    return remote.opened(plan)


def _here(folder: str) -> "Workspace":
    from pipelines.workspace import Workspace

    return Workspace.existing(folder)


def _warn_of_damage(workspace: "Workspace") -> None:
    from components.core.registry import damage

    if message := damage.in_service(workspace.serving):
        log.warning("The model in service can't be used: %s", message)


def _show(result: Any, as_json: bool, wording: Callable[[Any], list[str]]) -> None:
    screen.write_json(result) if as_json else screen.write(wording(result))


def runs(
    last: Annotated[int, typer.Option(min=0, metavar="N", help="How many; 0 for all.")] = 20,
    trace: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Trace a model back to its files.")
    ] = None,
    workspace: WorkspaceFolder = WORKSPACE,
    cluster: OnCluster = None,
    overrides: Overrides = None,
    as_json: Json = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show these runs side by side.")
    ] = False,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="For --compare: ids or versions.")
    ] = None,
) -> None:
    """List the runs, with their data, settings, metrics and verdicts."""
    if (names and not compare) or (compare and trace is not None):
        raise InputError("Name runs after --compare, and give no --trace with it.")
    if cluster:
        with _on_cluster(cluster, overrides) as there:
            result = there.call("runs", *names or (), last=last, trace=trace, compare=compare)
    elif compare:
        from pipelines import comparing

        result = comparing.compare(_here(workspace), names or ())
    else:
        from pipelines import runs as past

        here = _here(workspace)
        result = past.listed(here, last or None) if trace is None else past.trace(here, trace)
        _warn_of_damage(here)
    listing = worded.of_comparison if compare else worded.of_runs
    _show(result, as_json, listing if trace is None else worded.of_trace)


def report(
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="By default the newest with a report.")
    ] = None,
    version: Version = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Copy it, and don't open it."),
    ] = None,
    workspace: WorkspaceFolder = WORKSPACE,
    cluster: OnCluster = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Open a run's report in the browser."""
    if output:
        output_files.check(output, "report")
    if cluster:
        with _on_cluster(cluster, overrides) as there:
            path = there.call("report", run=run, version=version)["report"]
            with there.fetched(path) as fetched:
                path = _copy_report(fetched, output)
    else:
        from pipelines.runs import report_of

        path = report_of(_here(workspace), run, version)
        if output or (files.is_url(path) and not as_json):
            path = _copy_report(path, output)
    path = files.absolute(path)
    _show({"report": path}, as_json, lambda _: [path])
    if not (output or as_json):
        screen.redirect_library_output(None)
        open_in_browser(Path(path).as_uri())


def _copy_report(path: str, output: str | None) -> str:
    if output:
        output_files.write(output, files.read(path), "report")
        return output
    # It shows the user's photos, and only they can read such a file.
    with tempfile.NamedTemporaryFile(prefix="cropline-", suffix=".html", delete=False) as file:
        file.write(files.read(path))
    return file.name


def rollback(
    version: Annotated[
        int | None, typer.Argument(min=1, help="By default the one before the one in service.")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="Let runs push again.")] = False,
    workspace: WorkspaceFolder = WORKSPACE,
    cluster: OnCluster = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Put an earlier model back in service, and hold it there.

    It is published again, as the highest version. Runs then train and report, and push nothing
    until --release. The model that was rolled back is never pushed again, unless you roll back to
    it.
    """
    if release and version:
        raise InputError("Give a version or --release, not both.")
    if cluster:
        with _on_cluster(cluster, overrides) as there:
            result = there.call("rollback", version, release=release)
    else:
        from components.core.registry import serving
        from components.core.report import status
        from pipelines.lock import locked
        from pipelines.workspace import MLFLOW

        with locked(here := _here(workspace), "rollback"):
            now = (
                serving.release_hold(here.serving)
                if release
                else serving.roll_back(here.serving, version)
            )
            status.refresh(here.evaluations, here.serving)
        if files.info(here.path(MLFLOW)):
            from pipelines.announcing import catching_up

            catching_up.after_rollback(here)
        _warn_of_damage(here)
        result = {
            "version": now and now.number,
            "restores": now and now.release.restores,
            "held": not release,
            "model": here.model_in_service,
        }
    _show(result, as_json, worded.of_rollback)


def prune(
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="The newest versions to keep.")] = 3,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also give up interrupted trainings.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    workspace: WorkspaceFolder = WORKSPACE,
    cluster: OnCluster = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Free the space that no run and no kept model needs.

    It keeps the newest versions, those that the gate compares with, and what the latest run and the
    model in service were made from. It never removes the list of runs, the splits, the corrections,
    or a file that cropline didn't write.
    """
    if cluster:
        with _on_cluster(cluster, overrides) as there:
            result = there.call("prune", keep=keep, unfinished=unfinished, dry_run=dry_run)
    else:
        from pipelines import pruning

        result = pruning.prune(here := _here(workspace), keep, unfinished, dry_run)
        _warn_of_damage(here)
    _show(result, as_json, worded.of_pruning)


def export(
    kind: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="saved_model, onnx, tflite or keras. By default as -o ends.",
        ),
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="What to write.")
    ] = None,
    version: Version = None,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="8-bit weights, for ONNX and TFLite.")
    ] = False,
    workspace: WorkspaceFolder = WORKSPACE,
    cluster: OnCluster = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Write the model in service for use elsewhere, and score what was written.

    A file is refused if it loses over 2 points, adds over 5% to an error, changes over a tenth of
    the answers, or loses over a tenth of one class or tag. No file holds the names of your photos.
    """
    from components.core.models import cuda
    from cropline import exporting
    from cropline.exporting import delivery

    wanted = exporting.ExportRequest.of(kind, output, quantize)
    if cluster:
        temporary = f"/tmp/{uuid.uuid4().hex}"
        path = f"{temporary}/{os.path.basename(wanted.path)}"
        with _on_cluster(cluster, overrides) as there:
            result = there.call(
                "export", format=wanted.kind, output=path, version=version, quantize=quantize
            )
            with there.fetched(temporary) as fetched:
                result["files"] = delivery.deliver(fetched, wanted.path)
    else:
        here = _here(workspace)
        screen.redirect_library_output(None)
        with cuda.limited_to(0):  # Converting needs no GPU.
            result = exporting.export(here, wanted, version)
    _show(result, as_json, worded.of_export)
