import io
import stat
import tarfile
import zipfile

import pytest

from components.core.errors import InputError
from components.core.recipe import load_recipe
from tests.data_sets import column, encoded, inspected, list_source, texture

pytestmark = pytest.mark.usefixtures("own_cache")
PHOTOS = {f"pets/{name}/{n}.jpg": encoded(texture(n)) for n, name in enumerate(["cat", "Bär"])}


def packed(path, members):
    """A member that is text is a link to that path."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                info = zipfile.ZipInfo(name)
                info.external_attr = (stat.S_IFLNK << 16) * isinstance(content, str)
                archive.writestr(info, content, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.fixture(params=["set.zip", "set.tar", "set.tar.gz"])
def archive(request, tmp_path):
    return tmp_path / request.param


def test_an_archive_is_read_as_its_folder_would_be(archive):
    packed(archive, PHOTOS | {"pets/cat/same.jpg": "0.jpg", "__MACOSX/._a.jpg": b"x"})
    assert column(inspected(archive), "label") == {
        "pets/Bär/1.jpg": "Bär",
        "pets/cat/0.jpg": "cat",
        "pets/cat/same.jpg": "cat",
    }
    assert list(archive.parent.iterdir()) == [archive]


def test_a_changed_member_is_noticed_and_the_older_copy_is_removed(archive, own_cache):
    def fingerprint(content):
        packed(archive, PHOTOS | {"pets/cat/2.jpg": content})
        return list_source(load_recipe(archive).data).fingerprint()

    assert fingerprint(b"a") != fingerprint(b"b") != fingerprint(b"a") == fingerprint(b"a")
    assert len(list(own_cache.rglob("2.jpg"))) == 1


@pytest.mark.parametrize("member", [{"../../x.jpg": b"x"}, {"a\\..\\..\\x": b"x"}, {"a": "../.."}])
def test_no_member_is_written_outside(archive, own_cache, member):
    with pytest.raises(InputError, match="lies outside the archive"):
        inspected(packed(archive, PHOTOS | member))
    assert not [path for path in own_cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("limit", ["archive_files=1", "archive_bytes=99"])
def test_an_archive_past_a_limit_is_refused(archive, limit):
    with pytest.raises(InputError, match=f"past data.limits.{limit.partition('=')[0]}"):
        inspected(packed(archive, PHOTOS), f"data.limits.{limit}")


def test_an_archive_that_grows_a_thousandfold_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"past data\.limits\.archive_ratio"):
        inspected(packed(tmp_path / "set.zip", {"a/1.jpg": bytes(101 << 20)}))


@pytest.mark.parametrize("kept", [1000, 3100])
def test_an_archive_that_is_cut_short_is_refused(archive, kept):
    data = packed(archive, PHOTOS | {"pets/cat/2.jpg": encoded(texture(2))}).read_bytes()
    archive.write_bytes(data[:kept])
    with pytest.raises(InputError, match="is damaged, cut short"):
        inspected(archive)
