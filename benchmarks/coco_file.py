"""Times `cropline inspect` on 100,000 small images: as class folders, and with one COCO file.

Give a folder to keep the images in between runs.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import photos

IMAGES, CLASSES, BOXES = 100_000, 100, 3
_MAIN = "from cropline.cli.main import main; main()"


def make(root: Path) -> None:
    """Writes the images once. The second data set reaches them through a link."""
    photos.small(root / "folders", range(IMAGES), CLASSES)
    (root / "coco").mkdir()
    (root / "coco/images").symlink_to("../folders")
    names = (f"class{n % CLASSES}/{n}.jpg" for n in range(IMAGES))
    coco = {
        "images": [
            {"id": n, "file_name": name, "width": 64, "height": 64} for n, name in enumerate(names)
        ],
        "categories": [{"id": n, "name": f"thing{n}"} for n in range(CLASSES)],
        "annotations": [
            {"image_id": n, "category_id": (n + k) % CLASSES, "bbox": [8 * k, 4, 30.5, 40]}
            for n in range(IMAGES)
            for k in range(BOXES)
        ],
    }
    (root / "coco/instances.json").write_text(json.dumps(coco))


def seconds_to_inspect(folder: Path) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-c", _MAIN, "inspect", str(folder)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds = time.perf_counter() - started
    print(f"{seconds:5.1f} s: {printed.splitlines()[0]}")
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(sys.argv[1] if sys.argv[1:] else scratch)
        if not (root / "coco/instances.json").exists():
            make(root)
        folders, coco = (seconds_to_inspect(root / name) for name in ("folders", "coco"))
    print(f"With the COCO file, inspect takes {coco / folders:.2f} times as long.")


if __name__ == "__main__":
    main()
