"""Where a Model artifact has its SavedModel, which is where TFX's own components look for it."""

from components.core.storage import files


def saved_model_in(artifact: str) -> str:
    return files.join(artifact, "Format-Serving")
