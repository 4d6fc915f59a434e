"""Parse coordinates, detect staypoints and cluster them into places."""
