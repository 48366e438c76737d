"""Shows a report in a notebook."""

import html

from components.core.storage import files


def framed(report: str | None) -> str | None:
    """Returns the report in a frame, which keeps its styles out of the notebook's page."""
    if not (report and files.info(report)):
        return None
    page = html.escape(files.read(report).decode())
    return (
        f'<iframe srcdoc="{page}" sandbox style="width: 100%; height: 40rem; border: 0"></iframe>'
    )
