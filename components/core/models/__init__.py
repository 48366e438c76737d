"""The networks. A new source of backbones is a module and a line in `classifier.SOURCES`."""
