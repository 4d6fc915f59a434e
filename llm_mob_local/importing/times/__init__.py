"""Parse dates and timestamps, and convert them to local time intervals."""
