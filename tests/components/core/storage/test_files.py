import pytest

from components.core.errors import InputError
from components.core.recipe import load_recipe
from components.core.storage import files
from tests.data_sets import encoded, inspected, list_source, prepare, stored, texture


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")


def test_a_disk_and_a_bucket_behave_alike(root):
    for name in ("a/[1]*.txt", "a/b/é 50%.txt", "a/.hidden/x", "a/w/mark", "a/w/y", "ab/z"):
        files.write(files.join(root, name), name.encode())
    found = files.walk(f"{root}/a", lambda name: name.startswith("."), fence="mark")
    assert {name: info.size for name, info in found.items()} == {"[1]*.txt": 10, "b/é 50%.txt": 14}
    assert files.read(f"{root}/a/b/é 50%.txt") == "a/b/é 50%.txt".encode()
    assert files.names(f"{root}/a") == [".hidden", "[1]*.txt", "b", "w"]
    assert files.is_folder(f"{root}/a/b")
    assert files.info(f"{root}/a/b") is None
    files.remove(f"{root}/a")
    assert list(files.walk(root)) == ["ab/z"]
    with pytest.raises(FileNotFoundError):
        files.read(f"{root}/a/[1]*.txt")


def test_a_failed_write_leaves_the_old_file(root):
    def fail():
        with files.writing(f"{root}/x") as file:
            file.write(b"new")
            raise RuntimeError

    files.write(f"{root}/x", b"old")
    with pytest.raises(RuntimeError):
        fail()
    assert {name: files.read(f"{root}/{name}") for name in files.walk(root)} == {"x": b"old"}


def test_data_in_a_bucket_gives_what_it_gives_on_a_disk(
    bucket, shape_photos, shape_examples, tmp_path
):
    files.copy_folder(str(shape_photos), f"{bucket}/set")
    assert inspected(f"{bucket}/set/") == inspected(shape_photos)
    from_bucket = stored(prepare(f"{bucket}/set", tmp_path, "image.size=32"))
    for ours, theirs in zip(from_bucket, stored(shape_examples), strict=True):
        assert ours[:2] == theirs[:2]
        assert (ours[2] == theirs[2]).all()

    data = load_recipe(f"{bucket}/set").data
    before = list_source(data).fingerprint()
    files.write(f"{bucket}/set/red/0.jpg", encoded(texture(1)))
    assert list_source(data).fingerprint() != before
    with pytest.raises(InputError, match="gs://photos/other doesn't exist"):
        inspected(f"{bucket}/other")
