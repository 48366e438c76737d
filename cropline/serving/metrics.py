"""What the server tells Prometheus."""

from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from components.core.artifacts.card import ModelCard
from cropline.prediction import Result, results

registry = CollectorRegistry()
ProcessCollector(registry=registry)
_OURS: dict[str, Any] = {"namespace": "cropline", "registry": registry}

requests = Counter("requests", "Requests for predictions.", ["status"], **_OURS)
seconds = Histogram("request_seconds", "How long they took.", **_OURS)
queue = Gauge("queue_length", "Requests that are being answered, or waiting.", **_OURS)
batch_size = Histogram(
    "batch_size", "Inputs in one call of the model.", buckets=(1, 2, 4, 8, 16, 256), **_OURS
)
version = Gauge("model_version", "The version in service.", **_OURS)
load_failures = Counter("load_failures", "Versions that couldn't be loaded.", **_OURS)
_decisions = Counter("decisions", "Answers, by class or tag.", ["output", "class"], **_OURS)
_abstentions = Counter(
    "abstentions", "Answers that were unsure or unknown.", ["output", "reason"], **_OURS
)
_parts = Counter("parts", "Parts that passed or failed.", ["passed"], **_OURS)


def count(card: ModelCard, answers: Iterable[Result]) -> None:
    for answer in answers:
        if card.passing:
            _parts.labels(str(answer["passed"]).lower()).inc()
        for head, decision, abstained in results.each_decision(card, answer):
            if abstained:
                _abstentions.labels(head.name, abstained).inc()
            elif head.classes:
                for name in decision if head.task == "multi_label" else [decision]:
                    _decisions.labels(head.name, name).inc()
