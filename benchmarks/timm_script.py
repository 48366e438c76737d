"""What an expert would write to fine-tune with timm: AdamW, one cycle and random crops.

python timm_script.py JOB.json

JOB.json has the `model`, `size`, `epochs`, `blocks`, `learning_rate`, `bfloat16`,
`seed` and `examples`, each with `path`, `label` and `split`. It has its own environment.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import transforms

BATCH = 32
TIMM_NAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def loader(job: dict[str, Any], split: str, classes: list[str]) -> Any:
    size, is_train = (job["size"], job["size"]), split == "train"
    steps = [
        transforms.RandomResizedCrop(size, scale=(0.6, 1)) if is_train else transforms.Resize(size)
    ]
    steps += [transforms.RandomHorizontalFlip()] * is_train
    steps += [
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    prepare = transforms.Compose(steps)

    def batch(examples: list[dict[str, Any]]) -> Any:
        pictures = [Image.open(e["path"]).convert("RGB") for e in examples]
        pixels = torch.stack(list(map(prepare, pictures))).to(memory_format=torch.channels_last)
        return pixels, torch.tensor([classes.index(e["label"]) for e in examples])

    examples = [example for example in job["examples"] if example["split"] == split]
    return DataLoader(
        examples, BATCH, is_train, num_workers=1, collate_fn=batch, persistent_workers=True
    )


def main(job: dict[str, Any]) -> None:
    torch.manual_seed(job["seed"])
    classes = sorted({example["label"] for example in job["examples"]})
    train, val, test = (loader(job, split, classes) for split in ("train", "val", "test"))
    model = network(job, len(classes)).to(memory_format=torch.channels_last)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, job["learning_rate"], epochs=job["epochs"], steps_per_epoch=len(train)
    )
    mixed = torch.autocast("cpu", enabled=job["bfloat16"])

    def accuracy(batches: Any) -> float:
        model.eval()
        with torch.no_grad(), mixed:
            return float(torch.cat([model(x).argmax(1) == y for x, y in batches]).float().mean())

    started, best, kept = time.perf_counter(), -1.0, {}
    for _ in range(job["epochs"]):
        model.train()
        for pixels, labels in train:
            with mixed:
                loss = torch.nn.functional.cross_entropy(model(pixels), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        if (score := accuracy(val)) >= best:
            best, kept = score, {name: value.clone() for name, value in model.state_dict().items()}
    seconds = time.perf_counter() - started
    model.load_state_dict(kept)
    print(json.dumps({"accuracy": accuracy(test), "seconds": seconds}))


def network(job: dict[str, Any], classes: int) -> Any:
    options = {}
    if "dinov2" in job["model"]:
        options = {"img_size": job["size"], "pretrained_cfg_overlay": {"state_dict": dinov2()}}
    model = timm.create_model(job["model"], pretrained=True, num_classes=classes, **options)
    if job["blocks"]:
        model.requires_grad_(False)
        for part in (*model.blocks[-job["blocks"] :], model.norm, model.head):
            part.requires_grad_(True)
    return model


def dinov2() -> dict[str, Any]:
    """Returns the very weights that cropline starts from, under timm's names."""
    weights = {}
    file = hf_hub_download("facebook/dinov2-small", "model.safetensors")
    for name, value in load_file(file).items():
        for theirs, timms in TIMM_NAMES.items():
            name = name.replace(theirs, timms)
        weights[name] = value
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    del weights["mask_token"]
    return weights


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
