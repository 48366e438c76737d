"""Joins the calls that are waiting into one batch, which a model answers faster than each alone.

Nothing waits for a batch to fill, so a single client pays nothing for it.
"""

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from components.core.inference.held_out import KINDS
from components.core.inference.served import ServedModel, Tensors, joined
from cropline.serving import metrics


@dataclass
class _Call:
    model: ServedModel
    signature: str
    inputs: Tensors
    outputs: Future[Tensors] = field(default_factory=Future)

    @property
    def size(self) -> int:
        return max(map(len, self.inputs.values()), default=1)

    def joins(self, other: "_Call") -> bool:
        def shapes(call: _Call) -> dict[str, tuple[int, ...]]:
            return {name: values.shape[1:] for name, values in call.inputs.items()}

        is_alike = self.signature == other.signature and shapes(self) == shapes(other)
        return self.model is other.model and is_alike and has_even_rows(self.model, self.signature)


def has_even_rows(model: ServedModel, signature: str) -> bool:
    """Says whether each input and output has one row for each image or record."""
    inputs, outputs = model.signatures[signature]
    return bool(inputs) and not any("row_lengths" in name for name in (*inputs, *outputs))


class Batcher:
    def __init__(self) -> None:
        self._waiting = deque[_Call]()
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True, name="model").start()

    def call(self, model: ServedModel, signature: str, inputs: Tensors) -> Tensors:
        """Waits for the outputs. A large call goes in parts, between which others get a turn."""
        size, most = _Call(model, signature, inputs).size, KINDS[model.card.kind].batch
        if size <= most or not has_even_rows(model, signature):
            return self._wait_for(_Call(model, signature, inputs))
        parts = ({n: v[at : at + most] for n, v in inputs.items()} for at in range(0, size, most))
        return joined([self._wait_for(_Call(model, signature, part)) for part in parts])

    def _wait_for(self, call: _Call) -> Tensors:
        if call.model.takes_calls_at_once:
            self._run([call])
            return call.outputs.result()
        with self._changed:
            self._waiting.append(call)
            self._changed.notify()
        return call.outputs.result()

    def _work(self) -> None:
        while True:
            self._run(self._next_batch())

    def _next_batch(self) -> list[_Call]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            batch = [first := self._waiting.popleft()]
            room = KINDS[first.model.card.kind].batch - first.size
            while self._waiting and first.joins(call := self._waiting[0]) and call.size <= room:
                room -= call.size
                batch.append(self._waiting.popleft())
        return batch

    def _run(self, batch: list[_Call]) -> None:
        first, ends = batch[0], np.cumsum([call.size for call in batch])
        try:
            outputs = first.model.call(first.signature, joined([call.inputs for call in batch]))
        except Exception as error:
            if len(batch) == 1:
                first.outputs.set_exception(error)
            else:
                for call in batch:  # So that a bad one fails alone.
                    self._run([call])
            return
        metrics.batch_size.observe(ends[-1])
        for call, end in zip(batch, ends, strict=True):
            own = slice(end - call.size, end) if len(batch) > 1 else slice(None)
            call.outputs.set_result({name: values[own] for name, values in outputs.items()})
