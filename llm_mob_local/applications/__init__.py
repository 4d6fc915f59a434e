"""Applications of the methods: next-place predictors, arrival forecasts and user descriptions."""

MIN_PEOPLE = 5
"""The default privacy threshold. It is defined here so that `--help` does not import NumPy."""
