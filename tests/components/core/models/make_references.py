"""Writes references.npz: the embeddings that transformers and timm give for a drawn picture.

Run it in an environment that has torch, torchvision, transformers and timm.
"""

from pathlib import Path

import numpy as np

FILE = Path(__file__).with_name("references.npz")
CASES = [
    ("facebook/dinov2-small", 224),
    ("facebook/dinov2-small", 154),
    ("google/vit-base-patch16-224", 160),
    ("timm/resnet18.a1_in1k", 224),
]


def picture(side):
    """Waves of several lengths, and a disc: uint8 RGB that is the same on any machine."""
    y, x = np.mgrid[:side, :side] / side
    waves = [np.sin(9 * x + 4 * y), np.sin(40 * x * y), np.cos(17 * y) * np.sin(3 * x)]
    disc = (x - 0.4) ** 2 + (y - 0.55) ** 2 < 0.06
    return np.where(disc[..., None], [230, 40, 60], 127 + 110 * np.stack(waves, -1)).astype(
        np.uint8
    )


def embedding(name, side):
    import timm
    import torch
    import transformers

    if name.startswith("timm/"):
        model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
        mean, deviation = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        pixels = torch.tensor((picture(side) / 255 - mean) / deviation).float()
        return model(pixels.permute(2, 0, 1)[None])[0]
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    inputs = processor(picture(side), do_resize=False, do_center_crop=False, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name).eval()
    if "vit" in name:
        return model(**inputs, interpolate_pos_encoding=True).last_hidden_state[0, 0]
    tokens = model(**inputs).last_hidden_state[0]
    return torch.cat([tokens[0], tokens[1:].mean(0)])


if __name__ == "__main__":
    vectors = (embedding(*case).detach().numpy().astype(np.float16) for case in CASES)
    np.savez(FILE, *vectors)
