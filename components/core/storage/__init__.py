"""Files on a disk or in a bucket, and the general formats that they are written in."""
