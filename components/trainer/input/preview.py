"""A few training images as the model sees them, for the report."""

from components.core.artifacts.summary import Sample
from components.core.recipe.training import Resources
from components.trainer.input.batches import ImageInput


def samples(source: ImageInput) -> list[Sample]:
    train = source.settings.train.model_copy(
        update={"batch_size": Sample.SHOWN, "shuffle_buffer": 512}
    )
    settings = source.settings.model_copy(update={"train": train})
    small = ImageInput(source.folder, source.data, settings, Resources(cache="none", prefetch=1))
    batch = next(small.training().as_numpy_iterator())
    previews = []
    for n in batch["weights"].nonzero()[0]:
        classes = [*source.data.classes, ""]  # The last for images that have no class.
        labels = {classes[batch["labels"][n]]: 1.0}
        if "ratio" in batch and batch["mix_labels"][n] != batch["labels"][n]:
            ratio = float(batch["ratio"][n])
            labels = dict.fromkeys(labels, ratio) | {classes[batch["mix_labels"][n]]: 1 - ratio}
        previews.append(Sample.of(batch["images"][n], labels))
    return previews
