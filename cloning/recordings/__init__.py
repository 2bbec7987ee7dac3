"""Reading, analyzing and trimming driving recordings. `reader.read_recording` is the entry point."""
