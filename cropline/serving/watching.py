"""Compares the recent requests' photos with the model's held-out ones, for Prometheus.

A request only leaves its photos here. They are measured when /metrics is asked for.

Requests to the `pixels` and `examples` signatures aren't watched.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd
from prometheus_client.core import GaugeMetricFamily

from components.core.artifacts import held_out_photos
from components.core.artifacts.card import ModelCard, extra
from components.core.drift import looks, photos, wording
from components.core.drift.comparison import Drift, Reference
from components.core.images.geometry import Box
from components.core.inference.predictions import Prediction, Predictions
from components.core.progress import log

WINDOW = 200  # Photos.
_MOST_WAITING_BYTES = 64 * 10**6
_MOST_BOXES = 5  # Of one photo. Its boxes are one trial, so more would tell little more.


class _Photo(NamedTuple):
    image: bytes
    boxes: list[Box]
    predictions: Predictions


class Watch:
    """It belongs to one version, so a new version starts with no recent photos."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._waiting, self._waiting_bytes = deque[_Photo](), 0
        self._recent = deque[list[dict[str, Any]]](maxlen=WINDOW)  # Each photo's rows.
        self._repeats = 0  # How many frames have shown the last one's scene again.
        self._drift: Drift | None = None
        self._adding, self._measuring = threading.Lock(), threading.Lock()

    @classmethod
    def of(cls, card: ModelCard, model: str) -> "Watch | None":
        if (rows := held_out_photos.load(extra(model))) is not None:
            return cls(Reference(card, rows))
        if card.kind == "images":
            log.info(
                "%s has no record of held-out photos, so /metrics can't show drift. The next "
                "version that `cropline run` tests and publishes has one.",
                model,
            )
        return None

    def add(self, images: Sequence[bytes], boxes: Sequence[Box], predictions: Predictions) -> None:
        with self._adding:
            for image, numbers in groupby(range(len(images)), lambda n: images[n]):
                places = list(numbers)
                places = places[:: math.ceil(len(places) / _MOST_BOXES)]
                own = {
                    name: Prediction(rows[places], lengths[places])
                    for name, (rows, lengths) in predictions.items()
                }
                self._waiting.append(_Photo(image, [boxes[n] for n in places], own))
                self._waiting_bytes += len(image)
            while len(self._waiting) > WINDOW or self._waiting_bytes > _MOST_WAITING_BYTES:
                self._waiting_bytes -= len(self._waiting.popleft().image)

    def drift(self) -> Drift | None:
        """Returns None until a photo has come."""
        with self._measuring:
            with self._adding:
                waiting, self._waiting, self._waiting_bytes = self._waiting, deque(), 0
            for photo in waiting:
                self._keep_if_new(self._rows(photo))
            if waiting:
                # With so many repeats, that scene is most of the photos.
                shown = [*self._recent, *[self._recent[-1]] * min(self._repeats, WINDOW)]
                rows = pd.DataFrame(
                    row | {"group": n} for n, own in enumerate(shown) for row in own
                )
                self._drift = self._reference.compare(rows)
            return self._drift

    def _rows(self, photo: _Photo) -> list[dict[str, Any]]:
        said = photos.answered(self._reference.card, photo.predictions).to_dict("records")
        measured = looks.of(photo.image, photo.boxes)
        return [row | look for row, look in zip(said, measured, strict=True)]

    def _keep_if_new(self, rows: list[dict[str, Any]]) -> None:
        """Only counts a frame of the last scene, so that a halted line doesn't empty the window."""
        if self._recent:
            pair = pd.DataFrame([self._recent[-1][0], rows[0]]).assign(group=[0, 1])
            last, own = self._reference.scenes.of(pair)
            if last == own:
                self._repeats += 1
                return
        self._recent.append(rows)
        self._repeats = 0

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yields the gauges, as a collector of Prometheus' client does."""
        drift = self.drift()
        yield _gauge(
            "drifted",
            "1 if the recent photos differ from the held-out ones.",
            {"": bool(drift and drift.drifted)},
        )
        yield _gauge(
            "drift_scenes",
            "The distinct scenes among the recent photos.",
            {"": drift.scenes if drift else 0},
        )
        if drift is None:
            return
        signals = {signal.key: signal for signal in drift.signals}
        for name, text, field in (
            ("drift_moved", "1 for each signal that has moved.", "moved"),
            ("drift_recent", "Each signal's share or median in the recent photos.", "value"),
            ("drift_held_out", "The same in the held-out photos.", "held_out"),
        ):
            yield _gauge(
                name, text, {key: getattr(own, field) for key, own in signals.items()}, "signal"
            )
        estimates = {name: own.estimated_accuracy for name, own in drift.outputs.items()}
        if known := {name: value for name, value in estimates.items() if value is not None}:
            yield _gauge("estimated_accuracy", "That of the recent photos.", known, "output")
            is_trusted = wording.trusts_estimate(drift)
            yield _gauge("estimate_trusted", "0 if that estimate may be far off.", {"": is_trusted})


def _gauge(name: str, text: str, values: dict[str, float], label: str = "") -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"cropline_{name}", text, labels=[label] * bool(label))
    for key, value in values.items():
        gauge.add_metric([key] * bool(label), float(value))
    return gauge
