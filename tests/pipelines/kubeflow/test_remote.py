"""Both ends of a command on the cluster. The pod between them is in tests/cluster."""

from pathlib import Path

import pytest

from components.core.storage import files
from pipelines.kubeflow import remote


def test_a_call_has_only_the_arguments_and_options_that_were_given(monkeypatch):
    sent = []
    monkeypatch.setattr(remote.Remote, "_run", lambda _, words: sent.append(words) or "{}")
    there = remote.Remote(None, "pod", "/w")
    there.call("runs", "a", None, 2, last=0, trace=None, compare=True, dry_run=False)
    assert sent == [["runs", "a", "2", "--last=0", "--compare", "--workspace", "/w", "--json"]]


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_a_file_and_a_folder_arrive_whole(tmp_path, request, monkeypatch, capfd, in_a_bucket):
    def run(_, words):
        remote.send(words[1])
        return capfd.readouterr().out

    folder = f"{request.getfixturevalue('bucket') if in_a_bucket else tmp_path}/[made]"
    files.write(f"{folder}/inner/a.bin", b"\x00\xff")
    monkeypatch.setattr(remote.Remote, "_run", run)
    there = remote.Remote(None, "pod", "/w")
    with there.fetched(folder) as fetched:
        assert Path(fetched, "inner/a.bin").read_bytes() == b"\x00\xff"
    with there.fetched(f"{folder}/inner/a.bin") as fetched:
        assert Path(fetched).read_bytes() == b"\x00\xff"
