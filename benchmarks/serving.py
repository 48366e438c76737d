"""Sets `cropline serve` beside the bare float SavedModel, and then puts it under stress."""

import argparse
import contextlib
import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import psutil

import cropline
from components.core.inference import served
from components.core.inference.tensorflow_model import TensorFlowModel
from components.core.registry import serving
from components.core.stage.model_folder import saved_model_in

CLIENTS = 16
TURNS = 3
ROUNDS = 10  # Of the stress. Each has a push or a rollback.
_SPLIT = "data.split={train: 0.6, val: 0.1, test: 0.3}"
_THIS = Path(__file__).parents[1]
# A checkout has its command line in one of these.
_MAIN = """
try:
    from pipelines.cli import main
except ImportError:
    from cropline.cli.main import main
main()
"""


class Reply(NamedTuple):
    status: int
    version: str | None
    body: bytes


class Server:
    def __init__(self, workspace: Path, checkout: Path = _THIS) -> None:
        flags = "serve", "--port=0", "--json", f"--workspace={workspace}"
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, *flags],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self.process.stdout
        self.ready = json.loads(self.process.stdout.readline())
        self._address = self.ready["url"].removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request("GET", "/health")
            connection.getresponse().read()
        self.seconds_to_ready = time.perf_counter() - started

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    def ask(self, photos: list[bytes]) -> list[Reply]:
        """Sends each in turn."""
        replies = []
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            for photo in photos:
                connection.request("POST", "/predict", photo)
                reply = connection.getresponse()
                replies.append(
                    Reply(reply.status, reply.getheader("Cropline-Version"), reply.read())
                )
        return replies

    def ask_together(self, photos: list[bytes]) -> list[Reply]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            parts = pool.map(self.ask, (photos[n::CLIENTS] for n in range(CLIENTS)))
            return [reply for part in parts for reply in part]

    @property
    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    @property
    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _seconds(job: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - started


def _bare(model: served.ServedModel, photos: list[bytes], size: int) -> list[str]:
    batches = (served.as_strings(photos[at : at + size]) for at in range(0, len(photos), size))
    outputs = (model.call(served.DEFAULT, {served.IMAGES: batch}) for batch in batches)
    return [label.decode() for own in outputs for label in own["label"]]


def _released_workspace(release: Path, photos: Path, folder: Path) -> Path:
    """Has the release train its own default model on a few photos, since it can't read today's."""
    if not serving.model_in_service(str((workspace := folder / "workspace") / serving.FOLDER)):
        for own in filter(Path.is_dir, photos.iterdir()):
            (copy := folder / "photos" / own.name).mkdir(parents=True, exist_ok=True)
            for path in sorted(own.glob("*.jpg"))[:12]:
                shutil.copyfile(path, copy / path.name)
        command = sys.executable, "-P", "-c", _MAIN, "run", "photos", "--accept=it is a benchmark"
        environment = os.environ | {"PYTHONPATH": str(release.absolute())}
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return workspace


def start_up(sides: list[tuple[Path, Path]]) -> None:
    """Takes a workspace and a checkout for this code, and then perhaps for the release."""

    def seconds(workspace: Path, checkout: Path) -> float:
        with contextlib.closing(Server(workspace, checkout)) as server:
            return server.seconds_to_ready

    turns = [[seconds(*side) for side in sides] for _ in range(TURNS)]
    ours, *theirs = map(statistics.median, zip(*turns, strict=True))
    print(f"Ready in {ours:.1f} s.")
    for other in theirs:
        print(f"    The release takes {other:.1f} s: a ratio of {ours / other:.2f}.")


def accuracy(model: served.ServedModel, server: Server, photos: list[bytes], labels: Any) -> None:
    ours = pd.Series([json.loads(reply.body)[0]["label"] for reply in server.ask(photos)])
    theirs = pd.Series(_bare(model, photos, 16))
    print(
        f"Accuracy on {len(photos):,} held-out photos: {(ours == labels).mean():.4f}, against the "
        f"SavedModel's {(theirs == labels).mean():.4f}. {(ours != theirs).sum()} answers differ."
    )


def speed(model: served.ServedModel, server: Server, photos: list[bytes]) -> float:
    """Returns the server's rate. The bare model gets the better of two batch sizes."""
    server.ask_together(photos[:32])
    sides = (_bare, model, photos, 16), (_bare, model, photos, 1), (server.ask_together, photos)
    turns = [[_seconds(*side) for side in sides] for _ in range(TURNS)]
    *own, ours = (len(photos) / statistics.median(side) for side in zip(*turns, strict=True))
    print(f"{CLIENTS} clients: {ours:.1f} images a second. The bare model does {own[0]:.1f} in")
    print(f"    batches and {own[1]:.1f} singly: a ratio of {ours / max(own):.2f}.")
    # One after the other, since TensorFlow's threads spin for a while after a call.
    alone = 1000 * statistics.median(_seconds(_bare, model, [photo], 1) for photo in photos)
    one = 1000 * statistics.median(_seconds(server.ask, [photo]) for photo in photos)
    print(f"One client: {one:.1f} ms, against {alone:.1f} ms: a ratio of {one / alone:.2f}.")
    print(f"The server holds {server.megabytes:,.0f} MB.")
    return float(ours)


def speed_of_another(workspace: Path, photos: list[bytes], usual_rate: float) -> None:
    with contextlib.closing(Server(workspace)) as server:
        server.ask_together(photos)
        turns = (_seconds(server.ask_together, photos * 4) for _ in range(TURNS))
        rate = 4 * len(photos) / statistics.median(turns)
        print(
            f"{workspace.name}, in {server.ready['engine']}: {rate:.1f} images a second, which is "
            f"{rate / usual_rate:.1f} times as many, in {server.megabytes:,.0f} MB."
        )


def _changes(workspace: Path, other: str) -> Iterator[None]:
    """Pushes the other model and rolls it back, by turns."""
    folder = str(workspace / serving.FOLDER)
    while True:
        serving.publish(other, folder)
        yield
        serving.roll_back(folder, 1)
        yield


def stress(server: Server, changes: Iterator[None], photos: list[bytes], requests: int) -> None:
    good, bad, memory, stream = [], [], [], cycle(photos)
    malformed = [photos[0][: 20 * n] for n in range(50)]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(ROUNDS):
            change, refused = pool.submit(next, changes), pool.submit(server.ask, malformed)
            good += server.ask_together(list(islice(stream, requests // ROUNDS)))
            bad += refused.result()
            change.result()
            memory.append(f"{server.megabytes:,.0f}")
    failed, versions = sum(own.status != 200 for own in good), {own.version for own in good}
    print(
        f"With {ROUNDS // 2} pushes and {ROUNDS // 2} rollbacks, {failed} of {len(good):,} good "
        f"requests failed, and {len(versions)} versions answered."
    )
    print(f"{sum(own.status == 400 for own in bad)} of {len(bad)} malformed ones were refused.")
    print(f"Megabytes after each {requests // ROUNDS:,}: {', '.join(memory)}")
    print(f"The most at any time: {server.peak_megabytes:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders of JPEGs")
    parser.add_argument("--workspace", type=Path, help="keeps the training for another time")
    parser.add_argument("--release", type=Path, help="a checkout whose start to compare with")
    parser.add_argument("--small", type=Path, help="a workspace whose rate to compare with")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--timed", type=int, default=64, help="photos in each timed turn")
    parser.add_argument("--set", action="append", default=[], help="a key of the recipe")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        trained, settings = given.workspace or Path(temporary, "trained"), [_SPLIT, *given.set]
        recipe = cropline.load_recipe(given.photos, settings)
        result = cropline.run(recipe, trained, accept="it is a benchmark")
        recipe = cropline.load_recipe(given.photos, [*settings, "decision.calibrate=false"])
        other = cropline.run(recipe, trained, until="trainer").output("trainer", "model")
        rows = pd.read_parquet(Path(str(result.report)).with_name("predictions.parquet"))
        photos = [(given.photos / path).read_bytes() for path in rows.path]
        timed = list(islice(cycle(photos[:: max(len(photos) // given.timed, 1)]), given.timed))

        workspace = Path(temporary, "served")
        shutil.copytree(str(result.model), workspace / serving.FOLDER / "1")
        sides = [(workspace, _THIS)]
        if release := given.release:
            folder = trained.with_name(f"{trained.name}-release")
            sides.append((_released_workspace(release, given.photos, folder), release))
        start_up(sides)
        with contextlib.closing(Server(workspace)) as server:
            print(f"The engine is {server.ready['engine']}.")
            model = TensorFlowModel(str(result.model))
            accuracy(model, server, photos, rows.label)
            rate = speed(model, server, timed)
            if given.small:
                speed_of_another(given.small, timed, rate)
            stress(server, _changes(workspace, saved_model_in(str(other))), photos, given.requests)


if __name__ == "__main__":
    main()
