"""Makes feature records, and takes them through the stages without a pipeline."""

import gzip
from pathlib import Path

import numpy as np

from components.core.artifacts.manifest import Manifest
from components.core.inference.example_set import ExampleSet
from components.core.stage.workers import Workers
from components.core.storage import records
from components.evaluator.assessment import assess
from components.evaluator.scorer import Scorer
from components.example_gen.executor import ingest
from components.transform.executor import transform
from components.validator.audit import audit


def write_records(path, rows, zipped=False):
    lists = ({k: v if isinstance(v, list) else [v] for k, v in row.items()} for row in rows)
    records.write(str(path), map(records.serialize, lists))
    if zipped:
        Path(path).write_bytes(gzip.compress(Path(path).read_bytes()))
    return Path(path)


def houses(number, seed=0):
    """The price follows the area and the town, and the kind the third of `rooms`."""
    random = np.random.default_rng(seed)
    for n in range(number):
        area, town = random.uniform(30, 200), str(random.choice(["Ely", "Hull", "Ürümqi"]))
        rooms = random.integers(0, 10, 3).tolist()
        yield {
            "id": n,
            "area/m2": area,
            "town": town,
            "rooms": rooms,
            "floors": 1,
            "price": 2000 * area + 90_000 * (town == "Ely"),
            "kind": "large" if rooms[2] > 4 else "small",
        }


def ingested(recipe, work):
    """Gives the audit. The artifacts are `source` and, if it lets the run go on, `cut`."""
    ingest(recipe.data, f"{work}/source", str(work), Workers(), recipe.code_folder)
    manifest = Manifest.load(f"{work}/source")
    result = audit(manifest, recipe.audit, recipe.tasks)
    if not result.reasons_to_stop:
        transform(f"{work}/source", f"{work}/cut", recipe.cutting, Workers())
    return result


def trained(recipe, work):
    """Gives the job and the evaluation. The exported model is `model`."""
    from components.trainer.jobs import open_job

    assert not ingested(recipe, work).reasons_to_stop
    job = open_job(f"{work}/cut", recipe.training, recipe.running(), str(work))
    job.publish(job.train(), f"{work}/model", f"{work}/run")
    split = Manifest.load(f"{work}/source").held_out
    scorer = Scorer(ExampleSet(f"{work}/source", split, f"{work}/model"), Workers())
    return job, assess(scorer, f"{work}/serving", recipe.gate)[0]


def stored_records(work, split="*"):
    shards = sorted(Path(work, "source").glob(f"Split-{split}/*"))
    return [records.parse(record) for shard in shards for record in records.read(str(shard))]
