"""Lists the source, checks each file, assigns splits and writes the examples.

For images the steps are:

- `source.py` and `folder/` find the folder, and list its files once.
- `image_listing.py` has one of the `layouts/` label each image, and accounts for the other files.
- `choices.py` tries each answer to a doubt, and the run stops with those that work.
- `checking.py` reads and decodes each new file, and `pixels.py` settles their scale and colours.
- `ingestion.py` corrects each image, assigns its split and writes its record.
"""
