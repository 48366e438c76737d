"""The stages of the pipeline. Nothing here imports from `pipelines`."""
