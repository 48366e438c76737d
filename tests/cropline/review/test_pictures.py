import shutil

from components.core import digests
from components.core.artifacts.manifest import Manifest
from components.core.recipe import load_recipe
from cropline.review.pictures import Pictures
from tests.data_sets import prepare, shapes


def test_an_archives_image_with_two_labels_can_be_shown(tmp_path, own_cache):
    first, second, _ = sorted(shapes(tmp_path / "photos", per_class=6).iterdir())
    twin = shutil.copy(min(first.iterdir()), second / "twin.jpg").read_bytes()
    archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos")
    prepare(archive, tmp_path)
    data, examples = load_recipe(archive).data, f"{tmp_path}/source"
    pictures = Pictures(data.limits)
    pictures.add_examples(examples, Manifest.load(examples), data)
    digest = digests.of_bytes(twin)
    assert pictures.read_unchanged(pictures.files[digest], digest) == twin
