"""Assign a role to each column of a table, from its name or its values."""
