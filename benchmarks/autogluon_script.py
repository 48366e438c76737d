"""What a user with no code of their own would pick: AutoGluon's MultiModalPredictor.

python autogluon_script.py PHOTOS IMAGES.json SECONDS

IMAGES.json lists each image's `path`, `label` and `split`. It runs in an environment of its own.
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

# MobileNetV3-large. The default preset fine-tunes 99 million weights, which wants a GPU.
PRESET = "medium_quality"


def main(photos: Path, images: pd.DataFrame, seconds: int) -> dict[str, Any]:
    table = pd.DataFrame({"image": [str(photos / p) for p in images.path], "label": images.label})
    train, val, test = (table[images.split == split] for split in ("train", "val", "test"))
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        predictor = MultiModalPredictor(label="label", presets=PRESET, path=f"{folder}/model")
        predictor.fit(train, tuning_data=val, time_limit=seconds)
        taken = time.perf_counter() - started
        right = predictor.predict(test.drop(columns="label")) == test.label
    paths = images.path[test.index]
    return {"right": dict(zip(paths, right.tolist(), strict=True)), "seconds": taken}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        listed = pd.DataFrame(json.loads(Path(sys.argv[2]).read_text()))
        result = main(Path(sys.argv[1]), listed, int(sys.argv[3]))
    print(json.dumps(result))
