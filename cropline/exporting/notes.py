"""The text files that go with an exported model: its labels, and the input that it expects."""

from collections.abc import Iterator

from components.core import digests
from components.core.artifacts.card import ModelCard
from components.core.features.heads import Head
from components.core.features.values import safe_names
from components.core.images.geometry import MARGIN, resized_for_crop
from cropline import output_files

INPUT_NOTE = ".input.txt"  # After the model's name.
_CANVASES = {"white": "white", "black": "black", "auto": "white, or black if white would hide it"}


def beside(stem: str, card: ModelCard, kind: str, version: int) -> dict[str, bytes]:
    """Returns the content of each note, by its file name."""
    labels = {head.name: f"{stem}.{head.named('labels')}.txt" for head in card.heads}
    lines = [f"Version {version} of a cropline model, {card.id}, as {kind}.", "", "Input:"]
    lines += [f"  {line}" for line in _input(card, kind)]
    lines += ["", "Output:", *(f"  {_output(head, labels[head.name])}" for head in card.heads)]
    lines += [f"  {line}" for line in _decisions(card, kind)]
    notes = {
        labels[head.name]: "".join(
            " ".join(name.splitlines()) + "\n" for name in head.classes
        ).encode()
        for head in card.heads
        if head.classes
    }
    lines += ["", *(f"# Checksum of {name}: {digests.of_bytes(notes[name])}" for name in notes)]
    description = output_files.stamped("\n".join(lines).encode(), "export note")
    return notes | {stem + INPUT_NOTE: description}


def warnings(card: ModelCard) -> list[str]:
    if not card.reading.map:
        return []
    return [
        f"data.map ({card.reading.map}) is no part of the exported model. Pass each record "
        "through it first, as `cropline predict` and `cropline serve` do."
    ]


def _input(card: ModelCard, kind: str) -> Iterator[str]:
    if card.kind == "records":
        subject = "The signature serving_default" if kind == "saved_model" else "It"
        yield f"{subject} takes a batch of each raw feature:"
        for name, safe in safe_names(card.inputs).items():
            yield f"{safe}: {card.inputs[name]}"
        yield from warnings(card)
        return
    if kind == "saved_model":
        yield "The signature serving_default takes image_bytes, a batch of encoded images."
        yield "The signature boxes also takes boxes: xmin, ymin, xmax and ymax, as fractions."
    elif kind == "keras":
        height, width = card.image.size
        yield f"float32 [batch, {height}, {width}, 3], RGB, from 0 to 255. The model normalises it."
        yield f"Turn the image upright. {_cropping(card)} Shrink with antialiasing."
        yield f"Lay transparency over {_CANVASES[card.rendering.canvas]}."
        yield f"Scale 16 bits or floats so that {_black_and_white(card)}."
    else:
        yield "pixels: float32 [batch, height, width, channels], of any size."
        yield "3 channels are RGB and 4 are RGBA, from 0 to 255."
        if card.is_of_deep_images:
            yield f"1 channel is 16-bit or float grey, where {_black_and_white(card)}."
        else:
            yield "1 channel is 8-bit grey, or 16-bit grey if any value is above 255."
        yield "Turn the image upright. The model resizes, crops and normalises it."
    if bands := card.rendering.bands:
        yield f"Of an image with more bands, give it only {', '.join(map(str, bands))}, from 1."
    if card.rendering.profiles == "all":
        yield "Convert an image that has a colour profile to sRGB first."
    if card.cuts_boxes:
        yield "It was trained on box crops, so give it one object, and not the whole scene."


def _black_and_white(card: ModelCard) -> str:
    black, white = card.value_range
    return f"{black:.9g} is black and {white:.9g} is white"


def _decisions(card: ModelCard, kind: str) -> Iterator[str]:
    if card.decisions is None:
        return
    if kind == "keras":
        yield 'model.get_layer("decisions") takes the same input, and also gives:'
    if card.passing:
        limit = f"{card.passing.threshold:.6g}"
        yield f"defect_score: higher is worse. A part fails above {limit}."
        yield "passed: whether the part passes. An unknown image doesn't."
        yield "The likeliest class may be a good one for a part that fails, so act on passed."
    for head in card.heads:
        if head.task == "classification":
            yield f"{head.named('decision_index')}: a class's number, -1 unsure or -2 unknown."
        if head.task == "multi_label":
            yield f"{head.named('tags')}: whether it has each tag."
        if head.task != "classification" and card.knows_unknown:
            yield f"{head.named('unknown')}: whether the image is unlike those of the training."


def _cropping(card: ModelCard) -> str:
    height, width = size = card.image.size
    target = f"{width} x {height}"
    if card.image.eval_crop == "crop_resize":
        return (
            f"Scale it to just cover {width + MARGIN} x {height + MARGIN}, and cut out the "
            f"central {target}."
        )
    taller, wider = resized_for_crop(size, card.image.eval_crop)
    cut = f", and cut out the central {target}" if (taller, wider) != size else ""
    return f"Stretch all of it to {wider} x {taller}{cut}."


def _output(head: Head, labels: str) -> str:
    order = f", in the order of {labels}" if head.classes else f", of {head.label}"
    return (
        f"{head.prediction}: {head.width} for each {'item' if head.per_item else 'input'}{order}."
    )
