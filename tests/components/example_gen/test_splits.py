from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.core.errors import InputError
from components.core.recipe.data import Data
from components.example_gen import assignments
from components.example_gen.assignments import Assignments
from components.example_gen.item import Item
from components.example_gen.splits import assign


def image(number, label="a", path=None, **fields):
    return Item(path or f"{label}/{number}.jpg", 1, 1, label, digest=f"digest {number}", **fields)


def assigned(items, earlier=None, **settings):
    assign(items, Data(path="x", **settings), earlier or Assignments())
    return {item.digest: item.split for item in items}


labelled = st.dictionaries(st.integers(0, 200), st.sampled_from("abcd"), min_size=1, max_size=60)
shares = st.sampled_from([{}, {"val": 0.05}, {"val": 0.1, "test": 0.6}, {"train": 0.1}])


@given(labelled, shares)
def test_a_class_of_five_is_in_train_and_in_val(labels, split):
    items = [image(*entry) for entry in labels.items()]
    assigned(items, split=split)
    for label, size in Counter(labels.values()).items():
        assert size < 5 or {"train", "val"} <= {item.split for item in items if item.label == label}


@given(labelled, labelled, shares)
def test_an_image_keeps_its_split_through_renaming_relabelling_and_new_shares(first, second, split):
    earlier = Assignments()
    before = assigned([image(*entry) for entry in first.items()], earlier)
    assigned([image(999)], earlier)
    after = assigned(
        [image(n, label, f"moved/{n}.jpg") for n, label in second.items()], earlier, split=split
    )
    assert all(after[digest] == before[digest] for digest in before.keys() & after.keys())


@given(labelled, st.randoms())
def test_the_order_of_the_listing_does_not_count(labels, random):
    items = [image(*entry) for entry in labels.items()]
    assert assigned(items) == assigned(
        [image(*entry) for entry in random.sample(list(labels.items()), len(items))]
    )


@given(st.lists(st.tuples(st.integers(0, 30), st.none() | st.sampled_from("uvwxyz")), min_size=1))
def test_identical_files_and_groups_are_never_divided(entries):
    items = [image(n, path=f"{place}.jpg", group=group) for place, (n, group) in enumerate(entries)]
    assigned(items)
    for one in items:
        related = [i for i in items if i.digest == one.digest or (i.group and i.group == one.group)]
        assert {item.split for item in related} == {one.split}


def test_the_shares_hold_and_need_no_workspace_to_stay():
    split = {"train": 0.7, "val": 0.1, "test": 0.2}
    many = assigned([image(n) for n in range(5000)], split=split)
    assert {s: n / 5000 for s, n in Counter(many.values()).items()} == pytest.approx(
        split, abs=0.02
    )
    assert assigned([image(n) for n in range(100)], split=split).items() <= many.items()


def test_an_edited_file_keeps_the_split_of_its_path_and_a_late_arrival_that_of_its_group(tmp_path):
    earlier = Assignments()
    first = [image(n, group=f"g{n}" if n % 2 else None) for n in range(100)]
    assigned(first, earlier)
    assignments.save(str(tmp_path / "1.parquet"), earlier)
    second = [
        image(n + 1000, path=None if old.group else old.path, group=old.group)
        for n, old in enumerate(first)
    ]
    assigned(second, assignments.load(str(tmp_path / "1.parquet")), split={"val": 0.9})
    assert [item.split for item in second] == [item.split for item in first]


def test_grouping_images_that_were_dealt_apart_leaves_a_val_split():
    earlier = Assignments()
    assigned([image(n) for n in range(1000)], earlier)
    grouped = assigned([image(n, group=str(n // 10)) for n in range(1000)], earlier)
    assert 100 <= Counter(grouped.values())["val"] <= 300


def test_a_new_split_version_deals_otherwise():
    assert assigned([image(n) for n in range(50)]) != assigned(
        [image(n) for n in range(50)], split_version=2
    )


def own_splits(held_out):
    return [
        image(n, "ab"[n % 2], source_split="train" if n < 200 else held_out) for n in range(230)
    ]


def test_val_is_cut_from_train_where_the_source_has_only_a_test_split():
    sizes = Counter(assigned(own_splits("test"), split={"val": 0.2, "test": 0.3}).values())
    assert sizes["test"] == 30
    assert 30 < sizes["val"] < 90


def test_a_holdout_is_val_and_makes_the_sources_val_the_test_split():
    assert Counter(assigned(own_splits("val"), holdout=25).values()) == {
        "train": 175,
        "val": 25,
        "test": 30,
    }
    assert Counter(assigned(own_splits("val"), holdout=25, merge_val=True).values()) == {
        "train": 200,
        "test": 30,
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"holdout": 200}, "there are 200 training images"),
        ({"merge_val": True}, "Give it a test split"),
    ],
)
def test_a_split_that_cannot_work_says_so(settings, message):
    with pytest.raises(InputError, match=message):
        assigned(own_splits("val"), **settings)
