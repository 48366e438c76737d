"""Writes docs/reference/ from the code's own tables, commands, routes and docstrings."""

import ast
import inspect
import itertools
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib import util
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import typer

import cropline
from components.core import limits as fixed_limits
from components.core.drift import wording as drift_wording
from components.core.drift.comparison import Drift, Output
from components.core.recipe.data import Limits as DataLimits
from components.core.recipe.metrics import MEANINGS, TASK_METRICS
from components.example_gen.feature_records.listing import FORMATS
from components.example_gen.layouts import LAYOUTS
from cropline.cli.main import app
from cropline.serving import app as server_app
from cropline.serving import limits as server_limits
from cropline.serving import metrics as prometheus
from cropline.serving import open_inference, plain, tf_serving
from cropline.serving.service import NAME
from cropline.serving.watching import Watch
from scripts import recipe_reference

FOLDER = Path(__file__).parents[1] / "docs/reference"
_NOTE = "<!-- `make docs` writes this page from the code. Edit the docstrings, not this file. -->"
# By heading, the modules below components/ whose docstrings say how a kind of input is read.
_READERS = {
    "Tables": ["example_gen.tables.table", "example_gen.tables.row_paths"],
    "Boxes": ["example_gen.annotations"],
    "Folders and archives": ["example_gen.folder.tree", "example_gen.folder.archives"],
    "Images that are left out": ["example_gen.layouts.unused_images", "example_gen.folder.masks"],
    "Splits": ["example_gen.splits"],
    "Image files": ["core.images.opening"],
    "Pixels": ["example_gen.pixels"],
    "Corrections": ["example_gen.corrections"],
}
_FOR_OWN_LOOPS = {
    "pipelines.batches": ["numpy_batches", "classes"],
    "components.trainer.fit": ["fit"],
}

Blocks = Iterator[str]


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _table(head: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = list(head)
    lines = [head, ["---"] * len(head), *rows]
    cells = ((_one_line(cell).replace("|", r"\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _source(module: str) -> ast.Module:
    """Parses a module without importing it, since some import TensorFlow."""
    spec = util.find_spec(module)
    assert spec
    return ast.parse(Path(str(spec.origin)).read_text())


def commands() -> Blocks:
    yield "# Commands"
    yield "`cropline COMMAND --help` prints the same. See also [their JSON](../scripting.md#json)."
    for name, command in cast(Any, typer.main.get_command(app)).commands.items():
        if not command.hidden:
            yield f"## {name}"
            yield inspect.cleandoc(command.help)
            yield _table(["takes", "default", "meaning"], map(_parameter, command.params))


def _parameter(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        usage = parameter.metavar or parameter.name.upper()
    else:
        usage = " ".join([", ".join(parameter.opts), parameter.metavar or ""]).strip()
    default = f"`{parameter.default}`" if parameter.default else ""
    return [f"`{usage}`", f"`${parameter.envvar}`" if parameter.envvar else default, parameter.help]


def formats() -> Blocks:
    def listed(readers: dict[str, Any]) -> str:
        rows = ([f"`{name}`", readers[name].__doc__] for name in sorted(readers))
        return _table(["`data.format`", "reads"], rows)

    yield "# Data formats"
    yield "The format is detected. [Bring your data](../data.md) shows how to check that."
    yield "## Layouts of images"
    yield listed(LAYOUTS)
    for heading, modules in _READERS.items():
        yield f"## {heading}"
        yield from map(_below_summary, modules)
    yield "## Feature records"
    yield listed(FORMATS)
    yield "### Columns"
    yield _below_summary("example_gen.feature_records.columns")


def _below_summary(module: str) -> str:
    """Returns a component's docstring without its first line, which speaks of the code."""
    return str(ast.get_docstring(_source(f"components.{module}"))).partition("\n\n")[2]


def limits() -> Blocks:
    yield "# Limits"
    yield "An image past a limit goes into quarantine. Other input past one is refused."
    yield "## That the recipe can change"
    fields = DataLimits.model_fields.items()
    rows = ([f"`data.limits.{key}`", f"{own.default:,}", own.description] for key, own in fields)
    yield _table(["key", "default", "of"], rows)
    yield "## Fixed"
    yield _table(["limit", "of"], _constants(fixed_limits))
    yield "## The server"
    yield _table(["limit", "of"], [*_constants(server_limits.Limits), *_constants(server_limits)])


def _constants(owner: Any) -> Iterator[list[str]]:
    """Yields the value and the docstring of each constant in a module or a class."""
    tree: Any = ast.parse(inspect.getsource(owner))
    body = tree.body[0].body if inspect.isclass(owner) else tree.body
    for statement, below in itertools.pairwise(body):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            value = getattr(owner, ast.unparse(target))
            by_kind = value if isinstance(value, dict) else {"": value}
            yield [", or ".join(f"{n:,} {kind}" for kind, n in by_kind.items()), below.value.value]


def metrics() -> Blocks:
    yield "# Metrics"
    yield "The report, the JSON and [the gate's keys](../gate.md) have these."
    better = {"max": "higher", "min": "lower"}
    for task, directions in TASK_METRICS.items():
        yield f"## {task}"
        rows = ([f"`{name}`", better[way], MEANINGS[name]] for name, way in directions.items())
        yield _table(["metric", "better", "meaning"], rows)
    yield "## Signals of drift"
    signals = drift_wording._MEANINGS.items()
    rows = ([f"`{name}`", ", or ".join(dict.fromkeys(said))] for name, said in signals)
    yield _table(["signal", "how a change of it is worded"], rows)


def server() -> Blocks:
    yield "# The server"
    yield (
        f"[`cropline serve`](../serving.md) has these routes, where `{{name}}` is `{NAME}`. "
        'A failure is `{"error": "..."}`.'
    )
    yield "## Routes"
    yield _table(["route", "does"], _routes())
    yield "## Prometheus"
    yield _table(["metric", "type", "labels", "meaning"], _prometheus_metrics())


def _routes() -> Iterator[list[str]]:
    service: Any = SimpleNamespace(limits=server_limits.Limits())
    routers = [protocol.routes(service) for protocol in (plain, tf_serving, open_inference)]
    routes = [route for own in (*routers, server_app.app_of(service, None)) for route in own.routes]
    paths: dict[str, set[str]] = defaultdict(set)
    for route in cast(list[Any], routes):
        if hasattr(route, "endpoint") and not route.path.endswith((".css", ".js")):
            paths[route.description] |= {f"`{method} {route.path}`" for method in route.methods}
    return (
        [", ".join(sorted(own, key=lambda p: (len(p), p))), does] for does, own in paths.items()
    )


def _prometheus_metrics() -> Iterator[list[str]]:
    for metric in vars(prometheus).values():
        if hasattr(metric, "_labelnames"):
            [family] = metric.describe()
            name = family.name + "_total" * (family.type == "counter")
            yield [f"`{name}`", family.type, ", ".join(metric._labelnames), family.documentation]
    # A watch makes its gauges from a drift, so it is given one with a signal and an estimate.
    signal = SimpleNamespace(key="signal", moved=False, value=0, held_out=0, is_far=False)
    outputs = {"label": Output(cast(Any, None), cast(Any, None), 1, 1, False)}
    drift = Drift(1, 1, 1, 1, outputs, [cast(Any, signal)], [], None, False)
    for gauge in Watch.collect(cast(Any, SimpleNamespace(drift=lambda: drift))):
        labels = ", ".join(gauge.samples[0].labels)
        yield [f"`{gauge.name}`", gauge.type, labels, gauge.documentation]


def python() -> Blocks:
    yield "# Python"
    yield str(inspect.getdoc(cropline))
    for name in sorted(set(cropline.__all__) - {"Recipe"}, key=str.swapcase):
        module = pkgutil.resolve_name(f"cropline:{name}").__module__
        yield from _described(module, name, "cropline")
    for module, names in _FOR_OWN_LOOPS.items():
        for name in names:
            yield from _described(module, name, module)


def _described(module: str, name: str, imported_from: str) -> Blocks:
    node: Any = next(own for own in _source(module).body if getattr(own, "name", "") == name)
    yield f"## {imported_from}.{name}"
    if isinstance(node, ast.FunctionDef):
        yield f"```python\n{_signature(node)}\n```"
    yield str(ast.get_docstring(node))
    methods = (own for own in node.body if isinstance(own, ast.FunctionDef) and own.name[0] != "_")
    documented = [(own, text) for own in methods if (text := ast.get_docstring(own))]
    if documented:
        yield _table(["member", "meaning"], ([f"`{_signature(m)}`", t] for m, t in documented))


def _signature(function: ast.FunctionDef) -> str:
    if function.decorator_list:  # A property.
        return function.name
    arguments = function.args
    arguments.args = [argument for argument in arguments.args if argument.arg != "self"]
    for argument in (*arguments.args, *arguments.kwonlyargs):
        argument.annotation = None
    return f"{function.name}({ast.unparse(arguments)})".replace("=DEFAULT", "='workspace'")


def pages() -> dict[str, str]:
    """Returns each page's text, by its file's name."""
    writers: list[Callable[[], Blocks]] = [commands, formats, limits, metrics, server, python]
    texts = {f"{write.__name__}.md": "\n\n".join(write()) for write in writers}
    texts["recipe.md"] = recipe_reference.page()
    return {name: f"{_NOTE}\n\n{text}\n" for name, text in texts.items()}


if __name__ == "__main__":
    for file, page in pages().items():
        (FOLDER / file).write_text(page)
