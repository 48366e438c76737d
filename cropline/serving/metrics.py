"""What the server tells Prometheus."""

from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from components.core.artifacts.card import ModelCard
from cropline.prediction import Result, results


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "cropline", "registry": self.registry}
        self.requests = Counter("requests", "Requests for predictions.", ["status"], **own)
        self.seconds = Histogram("request_seconds", "How long they took.", **own)
        self.queue = Gauge("queue_length", "Requests that are being answered, or waiting.", **own)
        self.batch_size = Histogram(
            "batch_size", "Inputs in one call of the model.", buckets=(1, 2, 4, 8, 16, 256), **own
        )
        self.version = Gauge("model_version", "The version in service.", **own)
        self.load_failures = Counter("load_failures", "Versions that couldn't be loaded.", **own)
        self._decisions = Counter(
            "decisions", "Answers, by class or tag.", ["output", "class"], **own
        )
        self._abstentions = Counter(
            "abstentions", "Answers that were unsure or unknown.", ["output", "reason"], **own
        )
        self._parts = Counter("parts", "Parts that passed or failed.", ["passed"], **own)

    def count(self, card: ModelCard, answers: Iterable[Result]) -> None:
        for answer in answers:
            if card.passing:
                self._parts.labels(str(answer["passed"]).lower()).inc()
            for head, decision, abstained in results.each_decision(card, answer):
                if abstained:
                    self._abstentions.labels(head.name, abstained).inc()
                elif head.classes:
                    for name in decision if head.task == "multi_label" else [decision]:
                        self._decisions.labels(head.name, name).inc()
