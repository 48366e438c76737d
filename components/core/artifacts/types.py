"""The types of artifact that TFX doesn't have."""

from tfx import types


class DataAudit(types.Artifact):
    """Not ExampleAnomalies, whose readers expect TFDV's files."""

    TYPE_NAME = "DataAudit"


class ExampleEmbeddings(types.Artifact):
    """The Embedder's output. `artifacts/embeddings.py` has its format."""

    TYPE_NAME = "ExampleEmbeddings"


class LabelFindings(types.Artifact):
    """The output of the Validator's second node. `artifacts/label_audit.py` has its format."""

    TYPE_NAME = "LabelFindings"
