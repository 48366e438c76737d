"""What a pod can tell about its volumes, and the advice that follows from it."""

import errno
import os
from pathlib import Path

import psutil

from components.core.errors import InputError
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.recipe.cluster import Kubeflow
from components.core.storage import files
from pipelines.workspace import PIPELINE_ROOT, Workspace

# Mount options of NFS and SMB, and the types of mounted buckets.
_WITHOUT_SHARED_LOCKS = {
    *("nolock", "local_lock=all", "local_lock=posix", "nobrl"),
    *("fuse", "fuse.gcsfuse", "fuse.s3fs", "fuse.rclone", "fuse.sshfs"),
}


def prepare(workspace: Workspace, recipe: Recipe) -> None:
    """Prepares the workspace. If that can't be written, the advice is about its volume."""
    try:
        workspace.prepare(recipe)
    except InputError as error:
        if not isinstance(cause := error.__cause__, OSError):
            raise
        raise InputError(
            f"The workspace {workspace.folder} can't be written: "
            f"{cause.strerror or cause}. {advice_on_writing(recipe.kubeflow, cause)}"
        ) from error


def advice_on_writing(settings: Kubeflow, error: OSError) -> str:
    """Says how to mend a workspace that can't be written."""
    claim, user, group = settings.volume, settings.user, settings.group
    if files.is_url(settings.workspace):
        return "Check the bucket's name, and the credentials in kubeflow.pods.secrets."
    if error.errno == errno.EROFS:
        return (
            f"The volume {claim} is read-only for every user. Take `ro` out of its "
            "PersistentVolume's mountOptions or its NFS export, or name another in kubeflow.volume."
        )
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"Make the volume {claim} larger."
    return (
        f"Let user {user} or group {group} write to the volume {claim}, or set kubeflow.user and "
        "kubeflow.group. A new claim belongs to root, and Kubeflow can't set fsGroup: "
        f"k8s/make-writable.yaml is a Job that runs `chown {user}:{group}` on it. If NFS refuses "
        "that to root, run it on the server."
    )


def warn_of_writable_data(settings: Kubeflow) -> None:
    # The kubelet ignores an NFS PersistentVolume's `readOnly`.
    if settings.data_volume and os.access(settings.data_mount, os.W_OK):
        log.warning(
            "The volume %s can be written to, and Kubeflow can't mount a claim read-only. Put "
            "`mountOptions: [ro]` on its PersistentVolume, or export it read-only.",
            settings.data_volume,
        )


def check_sqlite(workspace: Workspace) -> None:
    """Refuses to start SQLite where one node can't see another's file locks."""
    if workspace.mark.metadata:
        return
    mounts = {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    path = Path(workspace.folder).resolve()
    mount = next((mounts[place] for place in (path, *path.parents) if place in mounts), None)
    if not (causes := mount and _WITHOUT_SHARED_LOCKS & {mount.fstype, *mount.opts.split(",")}):
        return
    message = (
        f"The metadata store is SQLite, on a volume whose file locks other nodes don't see "
        f"({min(causes)}), where it can be damaged. Set metadata.postgresql"
    )
    if not files.names(workspace.path(PIPELINE_ROOT)):
        raise InputError(f"{message}, or mount the volume with locks.")
    # A workspace that has runs can't change its store, and must go on working.
    log.warning("%s, with a new kubeflow.workspace.", message)
