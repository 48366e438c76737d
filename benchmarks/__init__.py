"""Each benchmark times cropline beside a baseline, in one run."""
