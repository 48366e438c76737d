"""Lets TFX reach a workspace in a bucket through our file layer, and so with our credentials."""

from tfx.dsl.io import filesystem, filesystem_registry

from components.core.storage import files


class _Buckets(filesystem.Filesystem):
    """What TFX's launcher asks of a pipeline root. A bucket has no empty folders to make."""

    SUPPORTED_SCHEMES = list(files.BUCKET_SCHEMES)

    @staticmethod
    def exists(path: str) -> bool:
        return files.is_folder(path) or files.info(path) is not None

    @staticmethod
    def makedirs(path: str) -> None:
        pass

    isdir = staticmethod(files.is_folder)
    listdir = staticmethod(files.names)
    remove = rmtree = staticmethod(files.remove)


def register() -> None:
    filesystem_registry.DEFAULT_FILESYSTEM_REGISTRY.register(_Buckets, priority=1)
