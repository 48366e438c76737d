"""What a model said of its held-out photos, and how they look. Drift is measured against it.

The Evaluator writes it into its blessing, and the Pusher adds it to the version's `assets.extra/`.
`core/drift/photos.py` has its columns.
"""

import pandas as pd
import pyarrow as pa

from components.core.artifacts.card import HELD_OUT_PHOTOS as FILE
from components.core.storage import files, parquet


def save(folder: str, rows: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata(None)
    parquet.write(files.join(folder, FILE), table, "zstd")


def load(folder: str) -> pd.DataFrame | None:
    """Returns None for a model that had no held-out photos, an earlier release's, or an export."""
    path = files.join(folder, FILE)
    return parquet.read(path).to_pandas() if files.is_folder(folder) and files.info(path) else None
