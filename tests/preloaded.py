"""Does once, in the fork server, what each command would otherwise begin with.

Nothing here may start TensorFlow or a thread, since neither survives a fork.
"""

import gc
import importlib

from cropline import startup

_MODULES = [
    "pipelines.local",
    "pipelines.launcher",
    "components.trainer.image_job",
    "cropline.cli.main",
    "cropline.review.preparing",
    "cropline.review.server",
    "cropline.serving.app",
    "tests.command",
    # Libraries import these only once a run is under way.
    "setuptools",
    "pyarrow.dataset",
    "tensorboard.summary",
]


def _prepare_reports():
    """Compiles the templates, and has matplotlib find its fonts."""
    from components.core.report import charts, page

    for name in page._TEMPLATES.list_templates(["html"]):
        page._TEMPLATES.get_template(name)
    charts.curve([{"epoch": 1, "loss": 1}], "loss", 1)


startup.collect_garbage_rarely()
for module in _MODULES:
    importlib.import_module(module)
_prepare_reports()
gc.freeze()  # Or a fork's first collection would copy all these pages.
