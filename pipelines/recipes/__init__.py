"""The networks that ready recipes name. Users copy those recipes, so these names stay."""
