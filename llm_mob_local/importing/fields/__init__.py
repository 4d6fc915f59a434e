"""Parse the fields that are neither times nor coordinates: IDs, names and splits."""
