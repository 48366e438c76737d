"""What an image file shows, and the geometry that every reader of images shares."""
