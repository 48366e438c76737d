"""States a drift in sentences, for the terminal and the report."""

from collections.abc import Iterator

from components.core.drift.comparison import Drift, Signal
from components.core.errors import count

_ENOUGH_SCENES = 30
# What a fall of each signal means, and what a rise does.
_MEANINGS = {
    "failed": ("fewer parts fail", "more parts fail"),
    "unknown": ("fewer are unknown to the model", "more are unknown to the model"),
    "defect_score": ("the parts that pass score lower", "the parts that pass score higher"),
    "familiarity": (
        "they are less like the training photos",
        "some are unlike the training photos",
    ),
    "confidence": ("the model is less sure", "the model is much less sure of some"),
    "familiarity_of_failed": ("the parts that fail are stranger than those held out",) * 2,
    "rejects": ("many more parts fail than good ones do",) * 2,
    "repeated": ("most show one scene that the model rejects, as from a knocked camera",) * 2,
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "sharpness": ("less sharp", "sharper or noisier"),
    "redness": ("less red in colour", "redder in colour"),
    "blueness": ("less blue in colour", "bluer in colour"),
    "size": ("smaller", "larger"),
}
_FORMATS = dict.fromkeys("failed rejects repeated unknown confidence brightness".split(), "{:.1%}")
_FORMATS |= {"familiarity": "{:.3f}", "familiarity_of_failed": "{:.3f}", "size": "{:,.0f} px"}


def figures(signal: Signal) -> list[str]:
    """Returns its value in the new photos, and in the held-out ones."""
    return [_FORMATS.get(signal.name, "{:.2f}").format(v) for v in (signal.value, signal.held_out)]


def meaning(signal: Signal) -> str:
    of_output = f" in {signal.output}" * bool(signal.output)
    return _MEANINGS[signal.name][signal.value > signal.held_out] + of_output


def _listed(signals: list[Signal]) -> str:
    """Names those that have moved, with their figures."""
    moved = (signal for signal in signals if signal.moved)
    return "; ".join(
        f"{meaning(own)} ({own.name} {', against '.join(figures(own))})" for own in moved
    )


def verdict(drift: Drift) -> str:
    if not drift.drifted:
        return "Nothing shows that these photos trouble the model more than its held-out ones."
    how = _listed(drift.answers) or "they look so different that it may be wrong and not show it"
    return f"These photos differ from those that the model was tested on: {how}."


def cause(drift: Drift) -> str:
    """Returns the likely cause. It is empty if nothing has moved."""
    if looks := _listed(drift.looks):
        harmless = " The model's answers show no harm from that." * (not drift.drifted)
        return f"The photos are {looks}.{harmless}"
    if not drift.drifted:
        return ""
    unmoved = "Brightness, contrast, sharpness, colour and size are as before"
    if _may_be_defects(drift):
        return f"{unmoved}, and the parts that pass look as they did. So these may be real defects."
    return f"{unmoved}, so the photos may show something new."


def _may_be_defects(drift: Drift) -> bool:
    moved = {signal.name for signal in drift.answers if signal.moved}
    some_pass = any(signal.name == "defect_score" for signal in drift.answers)
    return (
        some_pass and "failed" in moved and moved <= {"failed", "unknown", "familiarity_of_failed"}
    )


def advice(drift: Drift) -> str:
    """Says what to do. Commands stand between backticks."""
    if not drift.drifted:
        return ""
    first = "Look at the strangest photos."
    if drift.is_one_scene or any(signal.moved for signal in drift.looks):
        first = "Check the camera, its lens and the light."
    return (
        f"{first} If such photos are here to stay, label some with "
        "`cropline review DATA --new FOLDER`, and run again."
    )


def estimate_doubts(drift: Drift) -> list[str]:
    """Returns each reason why the estimated accuracy can't be trusted."""
    reasons = {
        "a model can be sure and wrong about photos that have drifted": drift.drifted,
        "the mix of classes is not the one that the model's confidence was fitted to": any(
            output.has_another_mix for output in drift.outputs.values()
        ),
        "most of the photos show one scene": drift.is_one_scene,
        "there are too few scenes": min(drift.scenes, drift.held_out_scenes) < _ENOUGH_SCENES,
    }
    return [reason for reason, applies in reasons.items() if applies]


def trusts_estimate(drift: Drift) -> bool:
    return _has_estimate(drift) and not estimate_doubts(drift)


def _has_estimate(drift: Drift) -> bool:
    return any(output.accuracy is not None for output in drift.outputs.values())


def warnings(drift: Drift) -> Iterator[str]:
    if drift.rejects and drift.rejects.moved and not drift.drifted:
        share, usual = figures(drift.rejects)
        is_compared = any(signal.name == "familiarity_of_failed" for signal in drift.answers)
        alike = " They are no stranger than the held-out parts that failed." * is_compared
        yield (
            f"{share} of the parts fail, against {usual} of the good held-out parts.{alike} "
            "Check the line."
        )
    sides = ("These photos", drift.scenes), ("The held-out photos", drift.held_out_scenes)
    for whose, scenes in sides:
        if scenes < _ENOUGH_SCENES:
            yield (
                f"{whose} show only {count(scenes, 'distinct scene')}, so a drift may be missed. "
                "100 or more would do."
            )
    if _has_estimate(drift) and (doubts := estimate_doubts(drift)):
        yield f"Don't trust the estimated accuracy: {'; '.join(doubts)}. Only labels can tell."
