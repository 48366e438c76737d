import io
import os

import pytest

from components.core.errors import CroplineError, InputError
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


def test_no_path_is_a_glob_or_a_prefix_of_its_neighbours(root):
    odd = ["1.txt", "[1].txt", "*", "a?b#1", "a+b&c=d", "10/x", "1x"]
    for name in odd:
        files.write(f"{root}/a/{name}", name.encode())
    assert (files.walk(f"{root}/a/1"), files.names(f"{root}/a/1")) == ({}, [])
    assert (files.walk(f"{root}/a/1x"), files.names(f"{root}/a/1x")) == ({}, [])
    files.link(f"{root}/a/[1].txt", f"{root}/b/[2]")
    assert files.read(f"{root}/b/[2]") == b"[1].txt"
    for name in ("1", "*", "[1].txt"):
        files.remove(f"{root}/a/{name}")
    left = {name: files.read(f"{root}/a/{name}").decode() for name in files.walk(f"{root}/a")}
    assert left == {name: name for name in odd if name not in ("*", "[1].txt")}


def test_a_file_is_created_once(root):
    assert [files.create(f"{root}/a/x", data) for data in (b"1", b"2")] == [True, False]
    assert files.read(f"{root}/a/x") == b"1"


def test_a_large_file_is_read_in_pieces_and_an_empty_one_is_a_file(root):
    data = os.urandom(9 << 20)
    files.write(f"{root}/a/large", data)
    files.write(f"{root}/a/empty", b"")
    with files.reading(f"{root}/a/large") as file:
        assert file.read(3) == data[:3]
        assert (file.seek(-2, io.SEEK_END), file.read(9)) == (len(data) - 2, data[-2:])
        assert (file.seek(1), file.read()) == (1, data[1:])
    with files.reading(f"{root}/a/empty") as file:
        assert file.read() == files.read(f"{root}/a/empty") == b""
    assert files.walk(f"{root}/a") == {n: files.info(f"{root}/a/{n}") for n in ("empty", "large")}


def test_an_object_that_is_replaced_while_it_is_read_gives_no_mixture(bucket):
    files.write(f"{bucket}/x", bytes(5 << 20))
    with files.reading(f"{bucket}/x") as file:
        file.read(1)
        files.write(f"{bucket}/x", b"1" * (5 << 20))
        with pytest.raises(CroplineError, match="x changed while it was read"):
            file.read()


def test_a_table_may_give_the_addresses_of_its_images(bucket, shape_photos, tmp_path):
    files.copy_folder(str(shape_photos), f"{bucket}/set")
    rows = [f"{bucket}/set/{n},{n.partition('/')[0]}" for n in files.walk(f"{bucket}/set")]
    for table in (f"{bucket}/tables/labels.csv", f"{tmp_path}/labels.csv"):
        files.write(table, "\n".join(["path,label", *rows]).encode())
        items = list_source(load_recipe(table).data).items
        assert sorted(f"{item.path},{item.label}" for item in items if item.size > 0) == rows


def test_cloud_storage_needs_no_project_and_says_when_it_has_no_credentials(tmp_path, monkeypatch):
    from components.core.storage.gcs import GcsStore

    for name in ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "STORAGE_EMULATOR_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", key := str(tmp_path / "user.json"))
    with pytest.raises(CroplineError, match="needs Google credentials"), GcsStore().asking("x"):
        pass
    user = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "test")
    files.write_json(key, {"type": "authorized_user", **user})
    with GcsStore().asking("x") as filesystem:  # This sends nothing.
        filesystem.clear_instance_cache()
        assert filesystem.credentials.credentials.refresh_token == "test"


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
    with pytest.raises(InputError, match=f"{bucket}/other doesn't exist"):
        inspected(f"{bucket}/other")
