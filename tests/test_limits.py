"""Input past a limit is refused in a few words that name its file, and input within it is read."""

import json
import os
import struct
import tarfile
import zipfile

import pytest
from PIL import Image

from components.core import limits
from components.core.errors import InputError, UnusableFileError
from components.core.images.picture import Picture
from components.core.recipe import load_recipe
from components.core.recipe.data import Limits
from components.core.storage import files, records
from components.example_gen import annotations, corrections
from cropline.prediction.records import json_records
from cropline.serving import bodies
from tests.box_sets import DOCUMENTS, WRITERS
from tests.data_sets import column, encoded, inspected, photos, voc_xml, write

LONG = "x" * (limits.LABEL_CHARACTERS + 1)
DEEP = "nested more than 100 levels deep"


def nested(depth):
    return "[" * depth + "]" * depth


def refusal(function, *arguments):
    with pytest.raises(InputError) as caught:
        function(*arguments)
    assert len(str(caught.value)) < 1000
    return str(caught.value)


@pytest.mark.parametrize("size", [(1, limits.IMAGE_SIDE + 1), (limits.IMAGE_SIDE + 1, 1)])
def test_an_image_with_too_long_a_side_is_refused_by_its_header(size):
    with pytest.raises(UnusableFileError, match="a side may have 1,000,000"):
        Picture(encoded(Image.new("L", size), "PNG"), max_pixels=None)


def aliases(first, each, times):
    lines = (f"a{n + 1}: &a{n + 1} {each.replace('*', f'*a{n}')}" for n in range(times))
    return "\n".join([f"a0: &a0 {first}", *lines])


YAML = {
    "aliases of aliases": (aliases("x", "[*, *, *, *, *]", 9), "aliases written out"),
    "aliases of long text": (aliases("x" * 50_000, "[*, *, *, *, *]", 3), "aliases written out"),
    "merged aliases": (aliases("{k: v}", "{<<: [*, *, *, *, *]}", 8), "aliases written out"),
    "deep": (f"seed: {nested(1000)}", DEEP),
    "deep through aliases": (aliases("x", "[[*]]", 60), DEEP),
    "an alias of itself": ("seed: &a [*a]", DEEP),
    "large": ("#" * limits.YAML_BYTES, "is over 4 MiB"),
}


@pytest.mark.parametrize("kind", YAML)
def test_yaml_past_a_limit_is_refused(kind, tmp_path):
    source, reason = YAML[kind]
    write(tmp_path, {"data.yaml": f"names: [a, b]\n{source}"})
    write(photos(tmp_path, "images/1.jpg"), {"labels/1.txt": "0 0.5 0.5 0.2 0.2"})
    for message in refusal(load_recipe, tmp_path / "data.yaml"), refusal(inspected, tmp_path):
        assert "data.yaml" in message
        assert reason in message


def test_an_override_has_the_limits_of_a_recipe(tmp_path):
    assert f"--set seed is {DEEP}" in refusal(load_recipe, tmp_path, [f"seed={nested(1000)}"])


def test_a_recipe_may_use_aliases(tmp_path):
    write(tmp_path, {"r.yaml": "data: {path: .}\nseed: &n 7\ntrain: {<<: {epochs: *n}}"})
    assert load_recipe(tmp_path / "r.yaml").train.epochs == 7


@pytest.mark.parametrize("value", ["x" * 5000, [0] * 1000], ids=["text", "list"])
def test_only_the_start_of_a_large_wrong_value_is_shown(value, tmp_path):
    assert "seed should be" in refusal(load_recipe, tmp_path, [f"seed={value}"])


@pytest.mark.parametrize("depth", [limits.DEPTH + 1, 100_000])
def test_json_that_is_nested_too_deeply_is_refused(depth, tmp_path):
    write(photos(tmp_path, "1.jpg"), {"labels.json": nested(depth)})
    path = tmp_path / "labels.json"
    assert f"labels.json is not valid JSON: it is {DEEP}" in refusal(inspected, path)
    assert DEEP in refusal(list, json_records(str(path), Limits()))
    assert DEEP in refusal(bodies.parsed, path.read_bytes())
    assert bodies.parsed(nested(limits.DEPTH).encode())


def test_json_has_a_size_limit_of_its_own(tmp_path):
    write(photos(tmp_path, "1.jpg", "2.jpg"), {"labels.json": '{"1.jpg": "a", "2.jpg": "b"}'})
    path = tmp_path / "labels.json"
    assert inspected(path, "data.limits.table_bytes=9")["classes"] == ["a", "b"]
    assert "past data.limits.json_bytes" in refusal(inspected, path, "data.limits.json_bytes=9")
    assert "past data.limits.json_bytes" in refusal(
        list, json_records(str(path), Limits(json_bytes=9))
    )


def test_xml_that_is_nested_too_deeply_is_refused():
    assert DEEP in refusal(annotations.parse_xml, "<a>" * 101 + "</a>" * 101)
    assert len(annotations.parse_xml(f"<a>{'<b/>' * 200}</a>")) == 200


def test_a_dtd_adds_no_attribute_to_each_element():
    root = annotations.parse_xml('<!DOCTYPE a [<!ATTLIST a long CDATA "text">]><a own="1"/>')
    assert root.attrib == {"own": "1"}


def test_a_long_label_in_an_images_own_file_quarantines_it(tmp_path):
    names = {"1.xml": LONG, "2.xml": LONG[1:]}
    write(tmp_path, {path: voc_xml((name, 1, 1, 9, 9)) for path, name in names.items()})
    found = inspected(photos(tmp_path, "1.jpg", "2.jpg"))
    assert found["classes"] == [LONG[1:]]
    assert "1.xml has a label of 1,001 char" in column(found, "reason", "quarantined")["1.jpg"]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("labels.csv", f"path,label\na/1.jpg,{LONG}\n", []),
        ("labels.csv", f"path,tags\na/1.jpg,b;{LONG}\n", ["outputs.tags=multi_label"]),
        ("data.yaml", f"names: [{LONG}]", ["data.format=yolo"]),
        *[
            (name, WRITERS[own]({"a/1.jpg": [(LONG, 8, 6, 40, 30)]})[name], [f"data.format={own}"])
            for own, name in DOCUMENTS.items()
        ],
    ],
    ids=["table", "tags", "yolo", *DOCUMENTS],
)
def test_a_long_label_in_a_file_of_many_images_is_refused(name, content, settings, tmp_path):
    write(photos(tmp_path, "a/1.jpg"), {name: content, "a/1.txt": "0 0.5 0.5 0.2 0.2"})
    message = refusal(inspected, tmp_path, *settings)
    assert name in message
    assert "has a label of 1,001 characters" in message


def test_corrections_have_limits(tmp_path):
    path = str(write(tmp_path, {"fixes.csv": f"path,label\n1.jpg,{LONG}\n"}) / "fixes.csv")
    assert "fixes.csv, line 2, has a label of 1,001" in refusal(corrections.load, path)
    os.truncate(path, limits.CORRECTIONS_BYTES + 1)
    assert "fixes.csv is over 1 GiB" in refusal(corrections.load, path)


@pytest.mark.parametrize("name", ["labels.json", "labels.csv"])
def test_short_rows_count_as_full_ones(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_CELLS", 400)
    contents = {
        "labels.json": json.dumps([{"path": "1.jpg", "label": "a", n: 1} for n in range(20)]),
        "labels.csv": f"path,label,{','.join(map(str, range(20)))}\n" + "1.jpg,a\n" * 19,
    }
    write(photos(tmp_path, "1.jpg"), {name: contents[name]})
    assert f"{name} has 20 rows and 22 columns" in refusal(inspected, tmp_path / name)


def test_a_record_is_not_read_at_whatever_length_it_claims(tmp_path):
    length = struct.pack("<Q", 1 << 60)
    write(tmp_path, {"a.tfrecord": length + struct.pack("<I", records.checksum(length))})
    message = refusal(list, records.read_source(str(tmp_path / "a.tfrecord")))
    assert "a.tfrecord is corrupt" in message


def member(name, kind=tarfile.REGTYPE, size=0):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, size
    return header.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (member("x", tarfile.GNUTYPE_LONGNAME, 1 << 25), "has a header of 33,554,432 bytes"),
        (member("x", tarfile.XHDTYPE, 1 << 25), "has a header of 33,554,432 bytes"),
        (member("d/" * 1500 + "1.jpg"), f"has folders {DEEP}"),
        (member("x" * 5000), "holds a name that is too long"),
        (member("d", tarfile.DIRTYPE) * 11, "holds 11 files or more"),
    ],
    ids=["long name", "attributes", "deep", "name", "folders"],
)
def test_a_tar_file_past_a_limit_is_refused(content, reason, tmp_path, own_cache):
    path = write(tmp_path, {"a.tar": content + bytes(1024)}) / "a.tar"
    assert f"a.tar {reason}" in refusal(inspected, path, "data.limits.archive_files=10")


def test_a_zip_file_that_is_nested_too_deeply_is_refused(tmp_path, own_cache):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("d/" * 101 + "1.jpg", "")
    assert f"a.zip has folders {DEEP}" in refusal(inspected, tmp_path / "a.zip")


def test_a_folder_has_limits_on_its_depth_and_its_files(tmp_path, monkeypatch):
    write(tmp_path, {"d/" * limits.DEPTH + "1.jpg": "", "2.jpg": ""})
    assert len(files.walk(str(tmp_path))) == 2
    (tmp_path / ("e/" * (limits.DEPTH + 1))).mkdir(parents=True)
    assert refusal(files.walk, str(tmp_path)) == f"{tmp_path} has folders {DEEP}, in e/e/e."
    monkeypatch.setattr(limits, "FOLDER_FILES", 0)
    assert "holds more than 0 files" in refusal(files.walk, str(tmp_path / "d"))
