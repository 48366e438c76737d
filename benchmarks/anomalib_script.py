"""anomalib's PatchCore as it comes, on a folder in MVTec AD's layout.

python anomalib_script.py PARTS BACKBONE

It runs in an environment of its own, and its last line is JSON.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

started = time.perf_counter()

from anomalib.data import Folder  # noqa: E402  (The imports are part of its time.)
from anomalib.engine import Engine  # noqa: E402
from anomalib.models import Patchcore  # noqa: E402


def main() -> None:
    parts, backbone = Path(sys.argv[1]), sys.argv[2]
    kinds = [f"test/{kind.name}" for kind in (parts / "test").iterdir() if kind.name != "good"]
    data = Folder(
        name="parts",
        root=parts,
        normal_dir="train/good",
        normal_test_dir="test/good",
        abnormal_dir=kinds,
        val_split_mode="same_as_test",
        num_workers=0,
    )
    # Its raw scores are wanted. The post-processor would clip them, and make ties.
    model = Patchcore(backbone, post_processor=False, evaluator=False, visualizer=False)
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(default_root_dir=folder, logger=False, limit_val_batches=0)
        engine.fit(model, datamodule=data)
        fitted = time.perf_counter() - started
        batches = engine.predict(model, dataloaders=data.test_dataloader())
    scores = {
        str(Path(path).relative_to(parts)): float(score)
        for batch in batches
        for path, score in zip(batch.image_path, batch.pred_score, strict=True)
    }
    print("\n" + json.dumps({"fitted": fitted, "scores": scores}))


if __name__ == "__main__":
    main()
