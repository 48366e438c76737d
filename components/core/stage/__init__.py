"""What all stages share: their cache key, their sealed outputs and their workers."""
