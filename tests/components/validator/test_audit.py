import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy.sparse.csgraph import connected_components

from components.core.images.near_duplicates import clusters
from tests.data_sets import encoded, inspected, photos, texture, write


def findings(root, *settings):
    return {finding["kind"]: finding for finding in inspected(root, *settings)["findings"]}


def sound(root):
    return photos(
        root,
        *(
            f"{split}/{name}/{n}.jpg"
            for split in ("train", "val")
            for name in "ab"
            for n in range(5)
        ),
    )


def test_sound_data_has_no_finding(tmp_path):
    assert findings(sound(tmp_path)) == {}


ORIGINAL, SMALLER = encoded(texture(7, (200, 150))), encoded(texture(7, (120, 90)), quality=60)


@pytest.mark.parametrize(
    ("kind", "added", "cases"),
    [
        ("quarantined", {"val/a/x.jpg": b""}, [["val/a/x.jpg: is empty"]]),
        (
            "duplicates",
            {"train/a/x.jpg": ORIGINAL, "train/a/y.jpg": ORIGINAL},
            [["train/a/x.jpg", "train/a/y.jpg"]],
        ),
        (
            "near_duplicates",
            {"train/a/x.jpg": ORIGINAL, "train/a/y.jpg": SMALLER},
            [["train/a/x.jpg", "train/a/y.jpg"]],
        ),
        (
            "leaks",
            {"train/a/x.jpg": ORIGINAL, "val/a/y.jpg": SMALLER},
            [["train/a/x.jpg (train)", "val/a/y.jpg (val)"]],
        ),
        (
            "label_conflicts",
            {"train/a/x.jpg": ORIGINAL, "train/b/y.jpg": SMALLER},
            [["train/a/x.jpg (a)", "train/b/y.jpg (b)"]],
        ),
        (
            "label_conflicts",
            {"train/a/w.jpg": ORIGINAL, "train/a/x.jpg": ORIGINAL, "train/b/y.jpg": SMALLER},
            [["train/a/w.jpg (a)", "train/b/y.jpg (b)", "train/a/x.jpg (a)"]],
        ),
        ("tiny_images", {"val/a/x.jpg": encoded(texture(1, (12, 9)))}, [["val/a/x.jpg (12 x 9)"]]),
        (
            "blank_images",
            {"val/a/x.jpg": encoded(Image.new("L", (50, 40), 90))},
            [["val/a/x.jpg (50 x 40)"]],
        ),
        (
            "odd_shapes",
            {"val/a/x.jpg": encoded(texture(1, (300, 20)))},
            [["val/a/x.jpg (300 x 20)"]],
        ),
        ("tiny_classes", {"train/c/1.jpg": None, "val/c/2.jpg": None}, [["c (2)"]]),
        ("missing_classes", {"val/c/1.jpg": None}, [["c is not in train"]]),
        ("imbalance", {f"train/b/x{n}.jpg": None for n in range(30)}, [["b (40)", "a (10)"]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_finding_names_its_files_and_has_a_limit(tmp_path, kind, added, cases):
    write(sound(tmp_path), added)
    found = findings(tmp_path)[kind]
    assert (found["cases"], found["stops"]) == (cases, False)
    assert findings(tmp_path, f"audit.max_{kind}={2 if kind == 'imbalance' else 0.01}")[kind][
        "stops"
    ]


def test_near_duplicates_are_kept_and_across_splits_suggest_a_group(tmp_path):
    write(sound(tmp_path), {"train/a/x.jpg": ORIGINAL, "val/a/y.jpg": SMALLER})
    assert len(inspected(tmp_path)["images"]) == 22
    assert "data.group" in findings(tmp_path)["leaks"]["message"]


def test_more_than_a_twentieth_in_quarantine_stops_a_run(tmp_path):
    assert not inspected(write(sound(tmp_path), {"val/a/x.jpg": b""}))["would_stop"]
    assert inspected(write(tmp_path, {"val/a/y.jpg": b""}))["would_stop"]


def test_real_photos_are_found_again_after_shrinking_recompressing_and_brightening(
    real_data, tmp_path
):
    for n, path in enumerate(sorted((real_data / "flowers" / "dandelion").iterdir())[:40]):
        photo = Image.open(path)
        changed = ImageEnhance.Brightness(
            photo.resize((photo.width * 2 // 3, photo.height * 2 // 3))
        ).enhance(1.1)
        write(
            tmp_path,
            {f"a/{n}.jpg": path.read_bytes(), f"a/{n}.copy.jpg": encoded(changed, quality=60)},
        )
    cases = findings(tmp_path)["near_duplicates"]["cases"]
    assert len(cases) >= 38
    assert all(len({path.split(".")[0] for path in case}) == 1 for case in cases)


@pytest.mark.parametrize("distance", [0, 3, 6])
def test_clusters_are_those_that_comparing_all_pairs_gives(distance):
    random = np.random.default_rng(0)
    hashes = np.repeat(random.integers(0, 2**64, 300, np.uint64), 4)
    for _ in range(5):
        hashes ^= random.integers(0, 2, 1200, np.uint64) << random.integers(0, 64, 1200, np.uint64)
    expected = connected_components(np.bitwise_count(hashes[:, None] ^ hashes) <= distance)[1]
    found = clusters(hashes, distance)
    assert (
        len(set(found)) == len(set(expected)) == len(set(zip(found, expected, strict=True))) < 1200
    )
