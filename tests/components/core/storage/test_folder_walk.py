from itertools import permutations

import pytest

from components.core.errors import InputError
from components.core.storage import files
from tests.data_sets import write


def walked(folder, paths, links):
    """Makes empty files and links, and lists `folder/set`."""
    write(folder, dict.fromkeys(paths, ""))
    for link, target in links.items():
        (folder / link).parent.mkdir(parents=True, exist_ok=True)
        (folder / link).symlink_to(folder / target)
    return list(files.walk(str(folder / "set")))


def test_folders_that_link_to_each_other_list_each_file_under_its_own_name(tmp_path):
    links = {f"set/{a}/to_{b}": f"set/{b}" for a, b in permutations("abcdef", 2)}
    paths = [f"{name}/1.jpg" for name in "abcdef"]
    assert walked(tmp_path, [f"set/{path}" for path in paths], links) == paths


def test_a_loop_outside_the_root_loses_no_file(tmp_path):
    links = {"set/a": "a"} | {f"{a}/{b}": b for a, b in permutations("abc", 2)}
    listed = walked(tmp_path, ["a/1.jpg", "b/2.jpg", "c/3.jpg"], links)
    assert listed == ["a/1.jpg", "a/b/2.jpg", "a/c/3.jpg"]


def test_two_splits_may_link_to_one_folder(tmp_path):
    links = {"set/train": "set/all", "set/val": "set/all"}
    listed = walked(tmp_path, ["set/all/a/1.jpg"], links)
    assert listed == ["all/a/1.jpg", "train/a/1.jpg", "val/a/1.jpg"]


def test_links_that_double_the_paths_at_each_step_are_refused(tmp_path):
    links = {f"set/{n}/{name}": f"set/{n + 1}" for n in range(10) for name in "ab"}
    with pytest.raises(InputError, match=r"lead to \S+ by more than 100 paths"):
        walked(tmp_path, ["set/10/1.jpg"], links)
