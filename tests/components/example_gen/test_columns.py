import csv
import io
import json
import math
from datetime import date

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.core.artifacts.card import ModelCard
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.features import notation
from components.core.recipe import load_recipe
from components.core.storage import records
from components.example_gen.feature_records.preprocessing import Preprocessor
from cropline.prediction import Request, reader_for
from cropline.prediction.records import inputs_of
from tests.data_sets import choices, doubts, inspected, write
from tests.record_sets import ingested, stored_records, trained

LABEL = "outputs.label=classification"
MAY_2 = (date(2023, 5, 2) - date(1970, 1, 1)).days


def table(folder, name="table.csv", **columns):
    size = max(map(len, columns.values()))
    columns.setdefault("label", ["ab"[n % 2] for n in range(size)])
    csv.writer(text := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return write(folder, {name: text.getvalue()}) / name


def read(path, *settings):
    """Returns the values of the column x, and the card that a model of the table would have."""
    work = path.parent / "work"
    audit = ingested(load_recipe(path, [LABEL, "data.split.val=0", *settings]), work)
    assert not audit.reasons_to_stop
    overview = Manifest.load(f"{work}/source").overview
    inputs = {n: profile.feature for n, profile in overview.features.items() if n != "label"}
    card = ModelCard(kind="records", inputs=inputs, reading=overview.reading)
    return [record["x"][0] for record in stored_records(work)], card


def values(questions):
    return [q.error or records.parse(q.example.content)["x"][0] for q in questions]


def asked(card, path):
    return values(reader_for(card, Request([str(path)])).inputs())


def given_as_dicts(card, *rows):
    return values(inputs_of(rows, Preprocessor(card.reading, "."), card))


@pytest.mark.parametrize(
    ("cells", "beside", "wanted"),
    [
        (["1.299,50", "3.000"], "1", [1299.5, 3000]),
        (["950", "12,345"], "0.5", [950, 12345]),
        (["950", "1.081"], "0,5", [950, 1081]),
        (["1.125", "2.375"], "1", [1.125, 2.375]),
        (["1 299,5", "12\u202f000"], "1", [1299.5, 12000]),
        (["1'299.5", "1,23,456"], "1", [1299.5, 123456]),
        (["$1,299.50", "-$5", "($7.25)", "0.5-"], "1", [1299.5, -5, -7.25, -0.5]),
        (["1.299,50 €", "5€"], "1", [1299.5, 5]),
        (["CHF 12.5", "CHF 3"], "1", [12.5, 3]),
        (["12.5%", "3 %"], "1", [12.5, 3]),
        (["12 kg", "3 kg"], "1", [12, 3]),
        (["2023-05-02", "2023-05-02T14:00:00+02:00"], "1", [MAY_2, MAY_2 + 0.5]),
        (["02.05.2023", "3.5.2023"], "1", [MAY_2, MAY_2 + 1]),
        (["02/05/2023", "22/05/2023"], "1", [MAY_2, MAY_2 + 20]),
        (["5/2/23", "5/22/23 6:00 PM"], "1", [MAY_2, MAY_2 + 20.75]),
        (["May 2, 2023", "03-May-23"], "1", [MAY_2, MAY_2 + 1]),
        (["1st", "2nd"], "1", [b"1st", b"2nd"]),
        (["1.2.10", "1.3.11"], "1", [b"1.2.10", b"1.3.11"]),
    ],
)
def test_a_cell_means_the_same_in_training_and_alone(tmp_path, cells, beside, wanted):
    stored, card = read(table(tmp_path, x=cells, y=[beside] * len(cells)))
    assert stored == wanted
    for cell, value in zip(cells, wanted, strict=True):
        assert asked(card, table(tmp_path, "new.csv", y=["1"], x=[cell])) == [value]
        assert given_as_dicts(card, {"x": cell, "y": 1}) == [value]


@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_is_read_back_however_it_is_grouped(cents, marks):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert notation.number_in(cell).value("point") == cents / 100


@given(st.text("0123456789.,+-e$%() '/:infa", max_size=12))
def test_whatever_is_taken_for_a_number_or_a_date_has_a_value(cell):
    if number := notation.number_in(cell):
        assert all(isinstance(number.value(mark), float) for mark in ("point", "comma"))
    if day := notation.date_in(cell):
        assert all(math.isfinite(day.value(order)) for order in ("day_first", "month_first"))


@pytest.mark.parametrize(
    ("cells", "readings"),
    [
        (["950", "12,375"], [[950, 12375], [950, 12.375]]),
        (["950", "1.125"], [[950, 1.125], [950, 1125]]),
        (["85", "1.250"], [[85, 1.25], [85, 1250]]),
        (["02/05/2023", "05/05/2023"], [[MAY_2, MAY_2 + 3], [MAY_2 - 86, MAY_2 + 3]]),
    ],
)
def test_a_column_with_two_readings_stops_and_each_line_settles_it(tmp_path, cells, readings):
    inspection = inspected(table(tmp_path, x=cells), LABEL)
    assert inspection["would_stop"]
    assert "The column x can be read in two ways" in doubts(inspection)[0]
    for n, (line, wanted) in enumerate(zip(choices(inspection), readings, strict=True)):
        assert read(table(tmp_path / str(n), x=cells), line)[0] == wanted


def test_a_short_year_may_come_first(tmp_path):
    cells = ["23-05-02", "23-05-03"]
    *_, line = choices(inspected(table(tmp_path, x=cells), LABEL))
    assert read(table(tmp_path / "again", x=cells), line)[0] == [MAY_2, MAY_2 + 1]


def test_measurements_under_a_limit_do_not_turn_into_categories(tmp_path):
    with pytest.raises(InputError, match="has '<5' under x, where other rows have numbers"):
        inspected(table(tmp_path, x=["7.5", "<5", "9.25"]), LABEL)


def test_two_currencies_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 3, has '€4' under x, which has amounts in \$, €"):
        inspected(table(tmp_path, x=["$3", "€4"]), LABEL)


def test_a_row_that_is_not_written_as_in_training_fails_alone(tmp_path):
    _, card = read(table(tmp_path, x=["1.299,50 €", "3 €"]))
    answers = asked(card, table(tmp_path, "new.csv", x=["$4", "2.125", "7.5", "8 €"]))
    assert "line 2, has '$4' under x, not a number in €" in answers[0]
    assert "decimal mark is a comma" in answers[1]
    assert answers[2:] == [7.5, 8]


def test_a_workbooks_numbers_have_no_marks(tmp_path):
    _, card = read(table(tmp_path, x=["1.299,50", "3"]))
    pd.DataFrame({"x": [2.125, "3.000"], "y": 1}).to_excel(tmp_path / "new.xlsx", index=False)
    assert asked(card, tmp_path / "new.xlsx")[0] == 2.125
    assert given_as_dicts(card, {"x": 2.125}) == [2.125]


def test_classes_and_the_text_that_a_function_gets_stay_as_written(tmp_path):
    path = table(tmp_path, x=["2023-05-02", "2023-05-03"], label=["5%", "10%"])
    write(tmp_path, {"same.py": "def same(record):\n    return record\n"})
    features = inspected(path, LABEL, f"data.map={tmp_path}/same.py:same")["features"]
    assert {feature["dtype"] for feature in features.values()} == {"string"}


def test_a_row_of_units_is_no_record(tmp_path):
    assert read(table(tmp_path, x=["mm", "1.5", "2"], label=["", "a", "b"]))[0] == [1.5, 2]


def test_a_running_number_stops_only_where_it_gives_the_label_away(tmp_path):
    columns = {"Nr": range(1, 41), "x": [n * 7 % 11 for n in range(40)]}
    assert not inspected(table(tmp_path, **columns), LABEL)["would_stop"]
    path = table(tmp_path, **columns, label="a" * 20 + "b" * 20)
    inspection = inspected(path, LABEL)
    assert inspection["would_stop"]
    assert "The column Nr numbers the rows" in doubts(inspection)[0]
    for line in (*choices(inspection), "inputs=[x]"):
        assert not inspected(path, LABEL, line)["would_stop"]


def test_a_text_that_never_repeats_is_named(tmp_path):
    [finding] = inspected(table(tmp_path, x=[f"P{n}" for n in range(40)]), LABEL)["findings"]
    assert (finding["kind"], finding["cases"]) == ("identifiers", [["x"]])


@pytest.mark.slow
def test_a_model_keeps_how_its_columns_are_written(tmp_path):
    columns = {"x": [3 + n % 5 for n in range(40)], "zip": ["01067", "10115"] * 20}
    path = table(tmp_path, **columns, amount=[f"1.{n:03},50" for n in range(40)])
    trained(load_recipe(path, [LABEL, "train.epochs=1"]), tmp_path)
    card = ModelCard.load(f"{tmp_path}/model")
    new = table(tmp_path, "new.csv", x=["", "4"], zip=["01067"] * 2, amount=["3.000", "2.000"])
    from_file = [q.example.content for q in reader_for(card, Request([str(new)])).inputs()]
    assert records.parse(from_file[0]) == {"x": [3], "zip": [b"01067"], "amount": [3000]}
    frame = pd.read_csv(new, thousands=".", decimal=",")
    for rows in (frame.to_dict("records"), json.loads(frame.to_json(orient="records"))):
        questions = inputs_of(rows, Preprocessor(card.reading, "."), card)
        assert [question.example.content for question in questions] == from_file
    assert given_as_dicts(card, {"zip": "01067", "amount": 1}) == ["lacks the feature x"]
