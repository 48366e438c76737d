"""Named features and labels: how they are stored, surveyed, parsed and turned into targets."""
