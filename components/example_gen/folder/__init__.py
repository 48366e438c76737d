"""A data folder's files: how they are fetched, unpacked and listed, and what their names say."""
