"""Select and read the files of a source, within the size limits."""
