"""`cropline review`: a local page on which a person checks labels and gives new ones."""
