"""Checks each part that a run needs."""

import functools
from collections.abc import Iterator, Sequence

from components.core.errors import CroplineError
from cropline.doctor import install
from cropline.doctor.finding import Finding, NotCheckedError

# The GPUs are last, since a faulty driver can end the process.
_PARTS = ("install", "recipe", "data", "storage", "database", "hub", "cluster", "gpus")


def examine(
    target: str | None, overrides: Sequence[str], workspace: str
) -> Iterator[tuple[str, Finding]]:
    """Yields each part's name and finding. One that fails doesn't keep the others from a check."""
    failed: set[str] = set()

    @functools.cache
    def checks() -> object:
        from cropline.doctor.checks import Checks  # Only now, as any library may be broken.

        return Checks(target, overrides, workspace, failed)

    for part in _PARTS:
        try:
            finding = install.check() if part == "install" else getattr(checks(), part)()
        except NotCheckedError as reason:
            finding = Finding("skipped", str(reason))
        except CroplineError as error:
            finding = Finding("failed", *error.lines)
        except Exception as error:
            finding = Finding("failed", f"{type(error).__name__}: {str(error).strip()[-400:]}")
            if "install" in failed:
                finding = Finding("skipped", "Mend the install first.")
        if finding.state == "failed":
            failed.add(part)
        yield part, finding
