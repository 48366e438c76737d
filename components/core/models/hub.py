"""Fetches backbones from the Hugging Face hub, at a pinned revision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from components.core import progress
from components.core.errors import CroplineError, InputError
from components.core.progress import log
from components.core.recipe.training import Model

PREFIX = "hf://"
# The revisions that cropline was measured with. Any other model is pinned at its first use.
REVISIONS = {
    "hf://facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "hf://facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "hf://google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "hf://timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "hf://timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "hf://timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "hf://timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "hf://timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_WEIGHTS = ("model.safetensors", "model.weights.h5")
_MEGABYTE = 1_000_000


def revision_of(model: Model) -> str | None:
    """Returns the commit to load, or None for the newest."""
    return model.revision or REVISIONS.get(model.backbone)


def newest_revision(name: str) -> str:
    from huggingface_hub import model_info

    with _explained(name):
        return str(model_info(name.removeprefix(PREFIX)).sha)


def folder_of(name: str, revision: str | None, with_weights: bool) -> str:
    """Returns the local copy of a preset. Once a pinned one is there, this needs no network."""
    from huggingface_hub import snapshot_download

    model = _repository(name, revision)
    if with_weights and not has_weights(name, revision):
        wanted = _missing_files(name, revision, with_weights)
        with _explained(name):
            _download(name, model, wanted)
    with _explained(name):
        return str(snapshot_download(**model, allow_patterns=_patterns(with_weights)))


def has_weights(name: str, revision: str | None) -> bool:
    """Says whether they are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    model = _repository(name, revision)
    with _explained(name):
        return any(isinstance(try_to_load_from_cache(filename=f, **model), str) for f in _WEIGHTS)


def megabytes_to_download(name: str, revision: str | None, with_weights: bool) -> int:
    return _megabytes(_missing_files(name, revision, with_weights))


def _repository(name: str, revision: str | None) -> dict[str, Any]:
    return {"repo_id": name.removeprefix(PREFIX), "revision": revision}


def _patterns(with_weights: bool) -> list[str]:
    return ["*.json", *["model*.safetensors", "model*.weights.h5"] * with_weights]


def _missing_files(name: str, revision: str | None, with_weights: bool) -> list[Any]:
    from huggingface_hub import snapshot_download

    with _explained(name):
        listed: Any = snapshot_download(
            **_repository(name, revision), allow_patterns=_patterns(with_weights), dry_run=True
        )
    return [file for file in listed if file.will_download]


def _megabytes(wanted: list[Any]) -> int:
    return int(-(-sum(file.file_size for file in wanted) // _MEGABYTE))


def _download(name: str, model: dict[str, Any], wanted: list[Any]) -> None:
    from huggingface_hub import hf_hub_download, utils

    total, done = _megabytes(wanted), 0
    if total:
        log.info("Downloading %s (%s MB), once for this machine.", name, f"{total:,}")
    with progress.track("Downloading, in MB", total) as advance:

        class Bar(utils.tqdm):
            def update(self, size: float | None = 1) -> None:
                nonlocal done
                done += int(size or 0)
                advance(done // _MEGABYTE)

        for file in wanted:
            hf_hub_download(filename=file.filename, tqdm_class=Bar, **model)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    absent = errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError
    try:
        yield
    except Exception as error:
        if isinstance(error, absent) or isinstance(error.__cause__, absent):
            raise InputError(
                f"model.backbone: {name} can't be fetched: the Hugging Face hub has no such model "
                "or revision, or it is private. Check the name, or log in with `hf auth login`."
            ) from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CroplineError(
            f"model.backbone: {name} can't be fetched from the Hugging Face hub: {cause}",
            "Without a network, give a local preset folder, or use --set model.backbone=small_cnn.",
        ) from error
