"""Makes small data sets, and takes them through the data stages without a pipeline."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from components.core.artifacts import transformed
from components.core.features.heads import head_of
from components.core.features.profiles import Profile
from components.core.recipe import load_recipe
from components.core.recipe.outputs import or_plain
from components.core.stage.workers import Workers
from components.core.stages import STAGES
from components.core.storage import records
from components.example_gen.executor import ingest
from components.example_gen.image_listing import list_images
from components.example_gen.source import locate
from components.transform.executor import transform
from cropline.inspection import inspect
from pipelines.workspace import Workspace

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
TINY = ["model.backbone=small_cnn", "model.args.width=4", "image.size=32", "train.batch_size=8"]
QUICK = [*TINY, "train.epochs=3", "train.learning_rate=0.02", "augment=none"]
# It trains a whole network, so it has no embeddings.
QUICK_STAGES = tuple(stage for stage in STAGES if stage not in ("embedder", "label_audit"))
FROZEN = [*TINY[:3], "model.freeze=true"]


def texture(seed, size=(64, 48)):
    """A smooth picture that looks like no other seed's."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(picture, kind="JPEG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **({"quality": 95} if kind == "JPEG" else {}) | options)
    return buffer.getvalue()


def scan(values, colours="MONOCHROME2", syntax=None, **tags):
    """A DICOM file of these stored values."""
    import pydicom

    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.SOPInstanceUID = "2.25.1"
    file.set_pixel_data(values, colours, 8 * values.itemsize, generate_instance_uid=False)
    file.update(tags)
    if syntax:
        file.compress(syntax)
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def write(root, contents):
    """Writes files by relative path. A value of None is a photo that differs from every other."""
    for name, content in contents.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            content = encoded(texture(list(name.encode(errors="surrogateescape"))))
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def photos(root, *names):
    return write(root, dict.fromkeys(names))


def shapes(root, per_class=25, first=0):
    for number, (name, colour) in enumerate(COLOURS.items()):
        for n in range(first, first + per_class):
            picture = texture([number, n], (64 + n % 5 * 8, 56)).convert("L").convert("RGB")
            ImageDraw.Draw(picture).ellipse((8 + n % 9, 8, 48 + n % 9, 48), colour)
            write(root, {f"{name}/{n}.jpg": encoded(picture)})
    return root


def voc_xml(*objects, size=(64, 48)):
    """Each object is a name and its xmin, ymin, xmax and ymax."""
    body = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    for name, *corners in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=False)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        body += f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
    return f"<annotation>{body}</annotation>"


def inspected(target, *settings):
    """What `cropline inspect --json` prints."""
    return inspect(load_recipe(target, settings), Workspace("no-workspace")).as_json()


def column(found, name, rows="images"):
    return {row["path"]: row[name] for row in found[rows]}


def doubts(inspection):
    """The `layout` findings, each as its message, its files and its choices' settings."""
    return [
        " ".join(
            [finding["message"], *(case[0] for case in finding["cases"])]
            + [setting for choice in finding["choices"] for setting in choice["settings"]]
        )
        for finding in inspection["findings"]
        if finding["kind"] == "layout"
    ]


def choices(inspection):
    """The settings that each settle a doubt."""
    offered = (choice for finding in inspection["findings"] for choice in finding["choices"])
    return [setting for choice in offered for setting in choice["settings"]]


def list_source(data):
    return list_images(*locate(data))


def prepare(target, work, *settings):
    """Gives the folder of the transformed examples. ExampleGen's is `source`, beside it."""
    recipe = load_recipe(target, settings)
    ingest(recipe.data, f"{work}/source", f"{work}/ingested", Workers())
    transform(f"{work}/source", f"{work}/cut", recipe.cutting, Workers())
    return f"{work}/cut"


def stored(folder, split="*"):
    """The path, label and pixels of each transformed example."""
    for shard in sorted(Path(folder).glob(f"Split-{split}/*")):
        for found in map(records.parse, records.read(str(shard))):
            pixels = np.asarray(Image.open(io.BytesIO(found[transformed.IMAGE][0])).convert("RGB"))
            yield found[transformed.PATH][0].decode(), found[transformed.LABEL][0].decode(), pixels


def distance(first, second):
    """The mean difference of two pictures, in levels of 255."""
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def plain_head(classes):
    """The one output of a classifier, with its classes in this order."""
    profiles = {"label": Profile.of_classes({"train": dict.fromkeys(classes, 1)})}
    return head_of("label", or_plain({}), profiles).model_copy(update={"classes": classes})


def washer(seed, defect="", side=96, jitter=1.5):
    """A plain part as a fixed camera sees it: each lies a little differently, and has its grain."""
    random = np.random.default_rng(seed)
    x, y = 2 * side + 4 * jitter * random.normal(size=2)
    draw = ImageDraw.Draw(large := Image.new("RGB", (4 * side, 4 * side), (40, 40, 44)))
    draw.circle((x, y), 1.5 * side, (170, 170, 175))
    draw.circle((x, y), 0.5 * side, (40, 40, 44))
    turn = random.uniform(0, 2 * np.pi)
    x, y = x + side * np.cos(turn), y + side * np.sin(turn)
    if defect == "scratch":
        draw.line((x - side / 3, y - side / 4, x + side / 3, y + side / 4), "white", side // 8)
    elif defect == "rust":
        draw.circle((x, y), side / 4, (170, 80, 20))
    pixels = np.asarray(large.reduce(4)) + random.normal(0, 2, (side, side, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
