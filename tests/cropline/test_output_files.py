"""Nothing that a person wrote or changed is replaced, and each output appears whole."""

import errno

import pytest

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.features.values import Feature
from components.core.storage import files
from cropline import output_files
from cropline.exporting import delivery, notes
from tests.data_sets import write


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    "change",
    [
        lambda written: b"my notes",
        lambda written: b"",
        lambda written: written.replace(b"epochs: 2", b"epochs: 3"),
        lambda written: written + b"seed: 1\n",
        lambda written: b"# Mine.\n" + written,
        lambda written: output_files.stamped(b"epochs: 2\n", "pipeline"),
    ],
)
def test_only_an_unchanged_output_of_its_kind_is_replaced(tmp_path, change):
    path = tmp_path / "tuned.yaml"
    for epochs in (b"epochs: 1\n", b"epochs: 2\n"):
        output_files.write(str(path), epochs, "tuned recipe")
    assert output_files.unchanged(str(path), "tuned recipe") == b"epochs: 2\n"
    path.write_bytes(theirs := change(path.read_bytes()))
    with pytest.raises(InputError, match=r"tuned\.yaml exists.* Move or delete it"):
        output_files.write(str(path), b"epochs: 4\n", "tuned recipe")
    assert contents(tmp_path) == {"tuned.yaml": theirs}


def test_a_folder_or_a_broken_link_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("unmounted/report.html")
    for path in (tmp_path, tmp_path / "link"):
        with pytest.raises(InputError, match="exists"):
            output_files.write(str(path), b"", "report")


def test_the_rule_holds_in_a_bucket(bucket):
    for _ in range(2):
        output_files.write(path := f"{bucket}/report.html", b"<p>ours", "report")
    files.write(path, files.read(path).replace(b"ours", b"mine"))
    with pytest.raises(InputError, match="exists"):
        output_files.write(path, b"<p>ours", "report")


def exported(folder, classes, model=None):
    named = {"name": "label", "key": "", "label": "label", "task": "classification", "loss": ""}
    card = ModelCard(
        heads=[Head(**named, feature=Feature(dtype="string", shape=()), classes=classes)]
    )
    beside = notes.beside("m", card, "saved_model", len(classes))
    return str(
        write(folder, (model or {"m/saved_model.pb": "graph", "m/variables/0": "1"}) | beside)
    )


def test_an_export_replaces_its_own_notes_and_no_edited_one(tmp_path):
    out = tmp_path / "out"
    for number, classes in enumerate((["a", "b"], ["a", "b", "c"])):
        paths = delivery.deliver(exported(tmp_path / str(number), classes), str(out / "m"))
        files.remove(paths[0])
    assert (out / "m.labels.txt").read_text() == "a\nb\nc\n"
    for name in ("m.labels.txt", "m.input.txt"):
        before = contents(out)
        theirs = contents(write(out, {name: before[name].replace(b"c", b"translated")}))
        with pytest.raises(InputError, match=f"{name} exists"):
            delivery.deliver(str(tmp_path / "0"), str(out / "m"))
        assert contents(out) == theirs
        write(out, before)


def test_an_export_is_refused_at_once_where_it_could_not_appear_whole(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    delivery.check(str(tmp_path / "empty"))
    with pytest.raises(InputError, match="Name a new path inside it"):
        delivery.check(str(tmp_path / "link"))


@pytest.mark.parametrize("copied", range(4))
def test_an_export_that_fails_halfway_leaves_nothing(tmp_path, monkeypatch, copied):
    copy, room = files.copy, [None] * copied

    def until_the_disk_is_full(source, target):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()
        copy(source, target)

    monkeypatch.setattr(files, "copy", until_the_disk_is_full)
    (out := tmp_path / "out").mkdir()
    with pytest.raises(OSError, match="No space"):
        delivery.deliver(exported(tmp_path / "made", ["a", "b"]), str(out / "m"))
    assert not list(out.iterdir())


@pytest.mark.parametrize("model", [None, {"m": "one file"}])
def test_an_export_reaches_a_bucket(tmp_path, bucket, model):
    delivery.deliver(exported(tmp_path, ["a", "b"], model), f"{bucket}/out/m")
    assert set(files.walk(f"{bucket}/out")) == set(contents(tmp_path))
