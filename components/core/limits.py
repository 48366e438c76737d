"""The fixed limits on users' input, each far above real use. `data.limits` has those that vary."""

IMAGE_SIDE = 1_000_000  # As libpng has it, with which the exported model decodes.
LABEL_CHARACTERS = 1000
DEPTH = 100  # Of folders, in an archive too, and of YAML, JSON and XML.

# Both count an alias as all that it stands for. ImageNet's 21,841 classes take under a fifth.
YAML_BYTES = 4 << 20
YAML_VALUES = 250_000

TABLE_CELLS = 250_000_000  # Rows times columns, since a row counts as full however short it is.
CORRECTIONS_BYTES = 1 << 30
RECORD_BYTES = 2 << 30  # The most that a protocol buffer can hold.
TAR_HEADER_BYTES = 16 << 20  # A long name, or a file's extended attributes.

FOLDER_FILES = 50_000_000
PATHS_TO_A_FOLDER = 100  # Through links.

# Of what is printed. The rest is cut.
LINE_CHARACTERS = 4000
ERROR_LINES = 200
