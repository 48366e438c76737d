"""`cropline tune`: searches for better settings within a time limit, on train and val alone."""
