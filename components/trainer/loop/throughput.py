"""How fast the loop runs, and how much of that is waiting for input."""

import math
from dataclasses import dataclass

from components.core.progress import duration, log
from components.trainer.loop.devices import peak_memory

# These trace and compile the step, and fill the input's buffers.
_WARM_UP_EXECUTIONS = 2
_SECONDS_TO_MEASURE = 2
_LONG_SECONDS = 120


@dataclass
class Throughput:
    batch_size: int
    executions: int = 0
    steps: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    has_estimated: bool = False

    @property
    def is_warming_up(self) -> bool:
        return self.executions < _WARM_UP_EXECUTIONS

    def add(self, steps: int, seconds: float, waited: float) -> None:
        if not self.is_warming_up:
            self.steps += steps
            self.seconds += seconds
            self.waited += waited
        self.executions += 1

    def say_time_left(self, steps_left: int, will_slow_down: bool) -> None:
        """Says once, after the first few steps, how long a long training is going to take."""
        if self.has_estimated or self.seconds < _SECONDS_TO_MEASURE:
            return
        self.has_estimated = True
        if (seconds := steps_left * self.seconds / self.steps) > _LONG_SECONDS:
            log.info(
                "At this speed, training takes %s %s, unless it stops early. After Ctrl-C, the "
                "same command resumes it.",
                "at least" if will_slow_down else "about",
                duration(seconds),
            )

    def take_figures(self) -> dict[str, float]:
        figures = {"peak_memory_mb": round(peak_memory() / 1e6, 1)}
        if self.steps:
            figures |= {
                "step_seconds": self.seconds / self.steps,
                "images_per_second": self.steps * self.batch_size / self.seconds,
            }
            if not math.isnan(self.waited):
                figures["input_wait"] = self.waited / self.seconds
        self.steps, self.seconds, self.waited = 0, 0.0, 0.0
        return figures


def in_words(logs: dict[str, float], unit: str) -> str:
    memory = f"peak memory {logs['peak_memory_mb'] / 1000:.1f} GB"
    if "step_seconds" not in logs:
        return memory
    waiting = f"{logs['input_wait']:.0%} waiting for input, " if "input_wait" in logs else ""
    return (
        f"{logs['step_seconds'] * 1000:,.0f} ms a step, {logs['images_per_second']:,.0f} {unit}/s, "
        f"{waiting}{memory}"
    )
