"""The table of stays, its splits, and the questions and examples that are built from it."""
