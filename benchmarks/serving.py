"""Sets `cropline serve` beside the bare model, in float and in int8, and then puts it under stress.

python -m benchmarks.serving PHOTOS [WORKSPACE]

A workspace that is given must have two versions of a model of these photos. It isn't changed.
"""

import contextlib
import http.client
import json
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
from typing import Any

import psutil

import cropline
from components.core.inference import loading, served
from components.core.registry import serving

CLIENTS = 16
TURNS = 3
REQUESTS = 1000


class Server:
    def __init__(self, workspace: Path, *flags: str) -> None:
        command = [str(Path(sys.executable).with_name("cropline")), "serve", "--port=0", "--json"]
        self.process = subprocess.Popen(
            [*command, f"--workspace={workspace}", *flags], stdout=subprocess.PIPE
        )
        assert self.process.stdout
        self._address = json.loads(self.process.stdout.readline())["url"].removeprefix("http://")

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    def ask(self, photos: list[bytes]) -> list[tuple[int, str | None]]:
        """Sends each in turn, and returns each reply's status and version."""
        connection, replies = http.client.HTTPConnection(self._address), []
        for photo in photos:
            connection.request("POST", "/predict", photo)
            (reply := connection.getresponse()).read()
            replies.append((reply.status, reply.getheader("Cropline-Version")))
        return replies

    def ask_together(self, photos: list[bytes]) -> list[tuple[int, str | None]]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            parts = pool.map(self.ask, (photos[n::CLIENTS] for n in range(CLIENTS)))
            return [reply for part in parts for reply in part]

    @property
    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6


def _seconds(job: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - started


def speed(name: str, model: served.ServedModel, server: Server, photos: list[bytes]) -> None:
    def bare(batch: list[bytes], size: int) -> None:
        for at in range(0, len(batch), size):
            model.call(served.DEFAULT, {served.IMAGES: served.as_strings(batch[at : at + size])})

    bare(photos[:17], 16)
    server.ask_together(photos[:32])
    # The bare model gets the better of two batch sizes. The sides take turns.
    turns = [
        (
            _seconds(bare, photos, 16),
            _seconds(bare, photos, 1),
            _seconds(server.ask_together, photos),
        )
        for _ in range(TURNS)
    ]
    *own, ours = (len(photos) / statistics.median(side) for side in zip(*turns, strict=True))
    pairs = [(_seconds(bare, [photo], 1), _seconds(server.ask, [photo])) for photo in photos[:64]]
    alone, one = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    print(
        f"{name}, {CLIENTS} clients: {ours:.1f} images a second. The bare model does {own[0]:.1f}"
    )
    print(f"    in batches and {own[1]:.1f} singly: a ratio of {ours / max(own):.2f}.")
    print(f"{name}, one client: {one:.1f} ms, against the bare model's {alone:.1f} ms.")


def _changes(workspace: Path, server: Server, photo: bytes) -> Iterator[str]:
    """Pushes, sends malformed requests, and rolls back. It yields what it has done."""
    folder = str(workspace / "serving")
    number, _ = serving.publish(str(workspace / "next"), folder)
    refused = [status for status, _ in server.ask([photo[: 20 * n] for n in range(100)])]
    yield f"{refused.count(400)} of 100 malformed requests were refused"
    while server.ask([photo])[0][1] != str(number):
        time.sleep(0.5)
    serving.roll_back(folder)
    yield "a push and a rollback were made"


def stress(workspace: Path, server: Server, photos: list[bytes]) -> None:
    replies, memory = [], []
    stream = cycle(photos)
    with ThreadPoolExecutor(1) as pool:
        changes = pool.submit(list, _changes(workspace, server, photos[0]))
        for _ in range(10):
            replies += server.ask_together(list(islice(stream, REQUESTS // 10)))
            memory.append(f"{server.megabytes:,.0f}")
        print(f"Under load, {' and '.join(changes.result())}.")
    failed, versions = sum(status != 200 for status, _ in replies), {v or "" for _, v in replies}
    print(
        f"{failed} of {len(replies):,} good requests failed; versions {sorted(versions)} answered."
    )
    print(f"Megabytes after each {REQUESTS // 10:,}: {', '.join(memory)}")


def main(source: Path, given: Path | None) -> None:
    photos = [path.read_bytes() for path in sorted(source.glob("*/*.jpg"), key=lambda p: p.name)]
    with tempfile.TemporaryDirectory() as temporary:
        workspace, int8 = Path(temporary, "workspace"), Path(temporary, "int8.onnx")
        if given:
            shutil.copytree(given, workspace)
        for settings in () if given else ([], ["decision.accuracy=0.98"]):
            cropline.run(cropline.load_recipe(source, settings), workspace)
        Path(str(serving.model_in_service(str(workspace / "serving")))).rename(workspace / "next")
        for quantize, path in ((False, Path(temporary, "float.onnx")), (True, int8)):
            result = cropline.export(path, workspace, quantize=quantize)
            ours, original = (result[key]["accuracy"] for key in ("metrics", "original_metrics"))
            print(
                f"{path.name}: {result['bytes'] / 1e6:.0f} MB, {ours:.4f} against {original:.4f}."
            )
        with contextlib.closing(Server(workspace, "--model", str(int8))) as server:
            speed("int8", loading.load(str(int8)), server, photos[:128])
        with contextlib.closing(Server(workspace)) as server:
            speed("float", cropline.load(workspace).served, server, photos[:64])
            stress(workspace, server, photos)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
