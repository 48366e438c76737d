"""The names of the stages, which need no import of TFX."""

from components.errors import InputError, nearest

STAGES = ("example_gen", "validator", "transform", "trainer", "evaluator", "pusher")


def up_to(last: str) -> tuple[str, ...]:
    if last not in STAGES:
        raise InputError(f"--until can't be {last}. {nearest(last, STAGES)}")
    return STAGES[: STAGES.index(last) + 1]
