"""The box at the top of a report, which says whether its model is in service.

That changes after the report is written, so each push, rollback and prune rewrites the box.
"""

import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from components.core.artifacts.evaluation import REPORT, Evaluation
from components.core.progress import log
from components.core.registry import serving
from components.core.stage import sealing
from components.core.storage import files

# The user's names are escaped, so none of them can hold this.
_BOX = re.compile(r"<header id=status .*?</header>", re.DOTALL)
_ACCEPT = "To publish it anyway, add `--accept REASON`."
_HELD = "No run publishes until `cropline rollback --release`."


class Status(NamedTuple):
    colour: str  # A class of the style sheet: good, bad or plain.
    heading: str
    why: str = ""
    advice: str = ""  # Commands stand between backticks.

    @property
    def html(self) -> str:
        advice = re.sub("`(.*?)`", r"<code>\1</code>", escape(self.advice))
        parts = f"<h1>{escape(self.heading)}</h1>", f"<p>{escape(self.why)}</p>" * bool(self.why)
        advice = f"<p><b>Next:</b> {advice}</p>" * bool(advice)
        return f"<header id=status class={self.colour}>{''.join(parts)}{advice}</header>"

    def put_into(self, page: bytes) -> bytes:
        return _BOX.sub(lambda _: self.html, page.decode(), count=1).encode()


def of(evaluation: Evaluation, folder: str) -> Status:
    """Returns the status of a judged model. `folder` holds the versions."""
    return _status(evaluation, list(serving.history(folder)), serving.held(folder) is not None)


def as_judged(evaluation: Evaluation) -> Status:
    """Returns the box for a copy of the report that is made before the Pusher has run."""
    why = "This copy has the gate's verdict, and doesn't follow what is published."
    advice = "`cropline report --cluster RECIPE` says whether the model is in service."
    if evaluation.blessed:
        return Status("good", "Blessed", why, advice)
    return Status("bad", "Not blessed", why, advice)


def refresh(evaluations: str, folder: str) -> None:
    """Updates the report in each of the Evaluator's artifacts below `evaluations`."""
    versions, is_held = list(serving.history(folder)), serving.held(folder) is not None
    for artifact in (files.join(evaluations, name) for name in files.names(evaluations)):
        try:
            status = _status(Evaluation.load(artifact), versions, is_held)
            page = files.read(path := files.join(artifact, REPORT))
            # Sealing a damaged artifact again would hide the damage.
            if (updated := status.put_into(page)) != page and sealing.is_intact(artifact):
                files.write(path, updated)
                sealing.seal(artifact)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            continue  # It is unfinished or damaged, and a run makes it again.
        except OSError as error:
            log.warning("The report in %s can't be brought up to date: %s", artifact, error)


def _status(evaluation: Evaluation, versions: Sequence[serving.Version], is_held: bool) -> Status:
    """`versions` are newest first."""
    own = next((version for version in versions if version.card.id == evaluation.model), None)
    if own and own is versions[0]:
        return _in_service(evaluation, own, is_held)
    advice = "`cropline report` shows the newest run."
    if own:
        advice += f" `cropline rollback {own.number}` puts this model back."
    if versions and evaluation.model in versions[0].release.withdrawn:
        was = f"was version {own.number}, and was" if own else "was"
        why = f"It {was} rolled back. No run will publish it again."
        return Status("bad", "No longer in service", why, advice)
    if own:  # The next one may have been pruned.
        why = f"It was version {own.number}, until version {own.number + 1} replaced it."
        return Status("plain", "No longer in service", why, advice)
    if not evaluation.blessed:
        advice = f"Mend what is named below, and run again. {_HELD if is_held else _ACCEPT}"
        return Status("bad", "Not published", "The gate refused this model.", advice)
    if is_held:
        why = "It passed the gate, but a rollback holds another model in service."
        return Status(
            "plain", "Not published", why, "`cropline rollback --release`, and run again."
        )
    why = "It passed the gate, but it is none of the published versions, as after --no-push."
    return Status("plain", "Not published", why, "Run the same recipe without `--no-push`.")


def _in_service(evaluation: Evaluation, version: serving.Version, is_held: bool) -> Status:
    release, why = version.release, "It passed the gate."
    if release.accepted:
        why = f"The gate refused it, and a person accepted it: “{release.accepted}”."
    elif not evaluation.blessed:
        why = "An earlier run published it. With this run's settings, the gate would refuse it."
    if release.restores:
        why += f" It was first version {release.restores}, and a rollback put it back."
    advice = "`cropline serve` answers with it, and `cropline review` checks its doubtful labels."
    heading = f"In service as version {version.number}"
    return Status("good", heading, why, _HELD if is_held else advice)
