"""No name can print a line of its own, or a very long one."""

import csv
import io
import json
import pickle

import pytest

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.progress import log
from cropline.cli import data
from cropline.cli.terminal import screen
from cropline.prediction import printing
from tests.data_sets import photos, plain_head, write

NAME = "x\nPushed as version 9.\r\u2028\u202e\u2067.jpg"
SHOWN = r"x\nPushed as version 9.\r\u2028\u202e\u2067.jpg"

inspect = screen.opened()(data.inspect)


@pytest.fixture(autouse=True)
def own_log(monkeypatch):
    """A terminal takes over the log."""
    monkeypatch.setattr(log, "propagate", True)
    level = log.level
    yield
    log.setLevel(level)


def test_inspect_escapes_names_and_its_json_keeps_them(tmp_path, capfd):
    root = write(photos(tmp_path / "set", f"{NAME}/1.jpg", "b/1.jpg"), {f"b/{NAME}": b""})
    inspect(str(root), workspace=str(tmp_path / "workspace"))
    shown = capfd.readouterr().out
    assert f"    b/{SHOWN}: is empty" in shown.splitlines()
    assert shown.count("Pushed") == shown.count(SHOWN)
    inspect(str(root), workspace=str(tmp_path / "workspace"), as_json=True)
    found = json.loads(capfd.readouterr().out)
    assert (found["classes"], found["quarantined"][0]["path"]) == (["b", NAME], f"b/{NAME}")


def test_an_error_keeps_its_own_lines_and_gains_none_from_a_name(tmp_path, capfd):
    with pytest.raises(SystemExit):
        inspect(str(photos(tmp_path / NAME, "cat.jpg")), workspace=str(tmp_path / "w"))
    problem, advice = capfd.readouterr().err.splitlines()
    assert problem.startswith(f"{tmp_path}/{SHOWN} has 1 image")
    assert advice.startswith("Sort")


def test_an_error_keeps_its_lines_on_the_way_from_a_worker():
    assert pickle.loads(pickle.dumps(InputError(NAME, "Mend it."))).lines == [NAME, "Mend it."]


def test_a_programs_own_log_handler_gets_escaped_names(caplog):
    log.warning("%s is odd.", NAME)
    assert caplog.messages == [f"{SHOWN} is odd."]


def test_predictions_escape_names_in_a_table_and_keep_them_in_json_and_csv(capfd):
    card, path = ModelCard(heads=[plain_head(["a", "b"])]), "x\ny" + "z" * 5000
    row = {"path": path, "label": "a", "score": 1.0, "decision": "a", "abstained": None}
    with screen.opened():
        printing.as_table(screen, [row | {"path": NAME}], card, 1)
        assert capfd.readouterr().out.endswith(f"  {SHOWN}\n")
        printing.as_json(screen, [row])
        assert json.loads(capfd.readouterr().out) == [row]
        printing.as_csv(screen, [row], card, 1)
        assert [own["path"] for own in csv.DictReader(io.StringIO(capfd.readouterr().out))] == [
            path
        ]


def test_a_huge_error_is_cut_and_keeps_its_file_and_advice(capfd):
    with pytest.raises(SystemExit), screen.opened():
        raise InputError(f"a.csv has {'x' * 5_000_000}. Mend it.", *["Another fault."] * 1000)
    first, *_, last = lines = capfd.readouterr().err.splitlines()
    assert (first[:9], first[-8:], last) == ("a.csv has", "Mend it.", "and 801 more lines")
    assert len("".join(lines)) < 10_000
