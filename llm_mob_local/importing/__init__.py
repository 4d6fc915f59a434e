"""Import check-ins, stays or GPS fixes from files and DataFrames into one table of stays."""
