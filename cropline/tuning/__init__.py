"""`cropline tune`: searches for better settings within a time limit, without the gate's split."""
