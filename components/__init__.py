"""The stages of the pipeline. Nothing here imports from `pipelines`."""

import os

# TensorFlow reads this at its import, and by itself uses oneDNN only on the newest CPUs. With
# just AVX2, oneDNN takes 40% off a training step.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
