"""The fixed limits on users' input, each far above real use. `data.limits` has those that vary."""

IMAGE_SIDE = 1_000_000  # As libpng has it, with which the exported model decodes.
"""Pixels along an image's side."""
LABEL_CHARACTERS = 1000
"""Characters of an image's label or tag."""
DEPTH = 100
"""Levels of nesting of YAML, JSON, XML and folders, in an archive too."""

# ImageNet's 21,841 classes take under a fifth of each.
YAML_BYTES = 4 << 20
"""Bytes of a recipe, a `--set` value or YOLO's YAML, with its aliases written out."""
YAML_VALUES = 250_000
"""Values in such YAML."""

TABLE_CELLS = 250_000_000  # A row counts as full, however short it is.
"""Cells of a table, as rows times columns."""
CORRECTIONS_BYTES = 1 << 30
"""Bytes of the corrections."""
RECORD_BYTES = 2 << 30  # The most that a protocol buffer can hold.
"""Bytes of one record of a TFRecord file."""
TAR_HEADER_BYTES = 16 << 20
"""Bytes of a long name, or of a file's extended attributes, in a tar file."""

FOLDER_FILES = 50_000_000
"""Files below a folder."""
PATHS_TO_A_FOLDER = 100
"""Paths through links to any one folder."""

LINE_CHARACTERS = 4000
"""Characters of a printed line. A longer one loses its middle."""
ERROR_LINES = 200
"""Printed lines of an error."""
