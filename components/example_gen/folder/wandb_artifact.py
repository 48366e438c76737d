"""A Weights & Biases artifact, brought to a local folder."""

from components.core.errors import CroplineError, InputError
from components.example_gen.folder.unpacking import cache_folder


def folder_of(name: str) -> str:
    """Downloads `entity/project/artifact:alias`. The client skips the files that are there."""
    try:
        import wandb
    except ImportError:
        raise InputError(
            f"data.path wandb://{name} needs the wandb extra: pip install wandb."
        ) from None
    cache = cache_folder("wandb")
    try:
        artifact = wandb.Api().artifact(name)
        # A folder per content, so that a file which a later version drops doesn't linger.
        return str(artifact.download(root=str(cache / artifact.digest)))
    except (wandb.Error, ValueError) as error:
        raise CroplineError(f"The artifact {name} can't be fetched: {error}") from error
