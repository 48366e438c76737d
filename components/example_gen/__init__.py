"""Lists the source, checks each file, assigns splits and writes the examples."""
