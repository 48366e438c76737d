import math
import zlib

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.values import Feature
from components.core.recipe import load_recipe
from components.core.storage import records
from cropline.prediction import Request, reader_for
from tests.data_sets import doubts, inspected, write
from tests.record_sets import houses, ingested, stored_records, write_records

PRICE = "outputs.price=regression"
CLEAN = "area,rooms,town,zip,price\n50.5,2,Ürümqi,01234,1000.25\n,3,Ely,99999,2000\n"


def rows_of(target, work, *settings):
    audit = ingested(load_recipe(target, [PRICE, "data.split.val=0", *settings]), work)
    assert not audit.obstacle
    return [
        {name: values[0] for name, values in record.items() if "/" not in name}
        for record in stored_records(work)
    ]


@pytest.mark.parametrize("target", ["Sales [12]/*[[]*.csv", "Sales [12]/may [1].csv"])
def test_a_name_with_brackets_is_no_pattern(tmp_path, target):
    other = CLEAN.replace("Ely", "Hull")
    write(tmp_path, {"Sales [12]/may [1].csv": CLEAN, "Sales [12]/may 1.csv": other})
    rows = rows_of(tmp_path / target, tmp_path / "work")
    assert sorted(row["town"].decode() for row in rows) == ["Ely", "Ürümqi"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").replace("price", "Price").encode("utf-16"),
        "Houses, May,,,\n,,,,\n" + CLEAN.replace("\n,", "\n\nN/A,") + "Checked by Ann,,,,\n",
        "".join(f"{n},{line}\n" for n, line in zip(["", 0, 1], CLEAN.split(), strict=True)),
        pa.table(
            {
                "area": [50.5, None],
                "rooms": [2, 3],
                "town": ["Ürümqi", "Ely"],
                "zip": ["01234", "99999"],
                "price": [1000.25, 2000],
            }
        ),
    ],
    ids=range(6),
)
def test_a_table_as_people_save_it_gives_the_same_records(tmp_path, content):
    if isinstance(content, pa.Table):
        pq.write_table(content, path := tmp_path / "houses.parquet")
    else:
        path = write(tmp_path, {"houses.csv": content}) / "houses.csv"
    first, second = rows_of(path, tmp_path / "work")
    town = "Ürümqi".encode()
    assert first == {"area": 50.5, "rooms": 2, "town": town, "zip": b"01234", "price": 1000.25}
    assert (math.isnan(second["area"]), second["zip"]) == (True, b"99999")


def test_a_columns_type_is_that_of_all_the_files_and_their_splits_are_kept(tmp_path):
    tables = {"train.csv": "x,price\n1,5\n2,6", "val.csv": "x,price\n1.5,7", "test.csv": "x\n4"}
    inspection = inspected(write(tmp_path / "a", tables), PRICE)
    assert inspection["examples"] == {"train": 2, "val": 1}
    assert (inspection["features"]["x"]["dtype"], inspection["would_stop"]) == ("float32", False)
    assert doubts(inspection)[0].endswith("test.csv")
    write(tmp_path / "b", {"all.csv": "x,price,split\n1,5,train\n2,6,val\n3,7,test"})
    inspection = inspected(tmp_path / "b", PRICE)
    assert (list(inspection["features"]), len(inspection["examples"])) == (["x", "price"], 3)


def test_a_word_among_numbers_is_named_and_a_table_with_no_header_loses_no_row(tmp_path):
    rows = "".join(f"{n}.5,{n}\n" for n in range(9))
    write(tmp_path, {"word.csv": f"x,price\n{rows}12 kg,3", "bare.csv": rows})
    with pytest.raises(InputError, match=r"word.csv, line 11, has '12 kg' under x"):
        inspected(tmp_path / "word.csv", PRICE)
    inspection = inspected(tmp_path / "bare.csv", "outputs.column_2=regression")
    assert (sum(inspection["examples"].values()), len(doubts(inspection))) == (9, 1)


def test_predict_reads_a_table_with_the_models_types(tmp_path):
    inputs = {"area": Feature(dtype="float32", shape=()), "zip": Feature(dtype="string", shape=())}
    write(tmp_path, {"new.csv": "Zip;Area\n12345;7,5\n"})
    reader = reader_for(ModelCard(kind="records", inputs=inputs), Request([f"{tmp_path}/new.csv"]))
    [asked] = reader.inputs()
    assert records.parse(asked.example.content) == {"area": [7.5], "zip": [b"12345"]}


def test_a_record_keeps_its_split_through_new_shares_and_a_new_label(tmp_path):
    def val_ids(name, price, *settings):
        rows = [house | {"price": price} for house in houses(60)]
        write_records(tmp_path / "d/a.tfrecord", rows)
        ingested(load_recipe(tmp_path / "d", [PRICE, *settings]), tmp_path)
        ids = {record["id"][0] for record in stored_records(tmp_path, "val")}
        (tmp_path / "source").rename(tmp_path / name)
        return ids

    first = val_ids("1", 1.0)
    assert val_ids("2", 2.0, "data.split.val=0.6") == first != set()
    assert val_ids("3", 2.0, "data.split_version=2") != first


def test_zlib_records_are_read_whole_or_refused(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", houses(300))
    path.write_bytes(packed := zlib.compress(path.read_bytes()))
    assert sum(inspected(tmp_path)["examples"].values()) == 300
    path.write_bytes(packed[:-9])
    with pytest.raises(InputError, match="cut short"):
        inspected(tmp_path)


def test_a_sequence_example_is_refused_and_not_cut_short(tmp_path):
    import tensorflow as tf

    step = {"feature": [{"int64_list": {"value": [1]}}]}
    example = tf.train.SequenceExample(feature_lists={"feature_list": {"steps": step}})
    records.write(f"{tmp_path}/a.tfrecord", [example.SerializeToString()])
    with pytest.raises(InputError, match=r"record 1, is a tf\.SequenceExample"):
        inspected(tmp_path)


@pytest.mark.parametrize(
    ("areas", "read"),
    [(["1.950", "1.951", "12,5"], [12.5, 1950, 1951]), ([1.5, 1.951, 950], [1.5, 1.951, 950])],
)
def test_a_workbooks_numbers_may_be_stored_as_text_with_thousands_marks(tmp_path, areas, read):
    book = openpyxl.Workbook()
    for row in [("area", "price"), *zip(areas, (1, 2, 3), strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "houses.xlsx")
    rows = rows_of(tmp_path / "houses.xlsx", tmp_path / "work")
    assert sorted(row["area"] for row in rows) == pytest.approx(read)


def test_such_numbers_are_asked_about_where_none_shows_the_decimal_mark(tmp_path):
    columns = {"area": ["1.952", "1.951", "950"], "price": [1, 2, 3]}
    pq.write_table(pa.table(columns), tmp_path / "houses.parquet")
    inspection = inspected(tmp_path / "houses.parquet", PRICE)
    assert inspection["would_stop"]
    assert "data.features.area.decimal=comma" in doubts(inspection)[0]
