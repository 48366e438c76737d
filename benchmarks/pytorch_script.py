"""What an expert would write in PyTorch: DINOv2's embeddings, and logistic regression on them.

python pytorch_script.py PHOTOS IMAGES.json

IMAGES.json lists each image's `path`, `label` and `split`. It runs in an environment of its own.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoImageProcessor, AutoModel

NAME = "facebook/dinov2-small"


def main(photos: Path, images: list[dict[str, Any]]) -> None:
    processor, model = AutoImageProcessor.from_pretrained(NAME), AutoModel.from_pretrained(NAME)

    def pixels(batch: list[dict[str, Any]]) -> Any:
        pictures = [Image.open(photos / image["path"]).convert("RGB") for image in batch]
        return processor(pictures, return_tensors="pt").pixel_values

    parts, in_the_model = [], 0.0
    with torch.inference_mode():
        for batch in torch.utils.data.DataLoader(images, 8, num_workers=1, collate_fn=pixels):
            started = time.perf_counter()
            tokens = model(batch).last_hidden_state
            in_the_model += time.perf_counter() - started
            parts.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
    features, labels = np.concatenate(parts), np.array([image["label"] for image in images])
    train = np.array([image["split"] == "train" for image in images])
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    right = head.fit(features[train], labels[train]).predict(features[~train]) == labels[~train]
    paths = [image["path"] for image in images if image["split"] != "train"]
    result = {
        "right": dict(zip(paths, right.tolist(), strict=True)),
        "rate": len(images) / in_the_model,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text()))
