"""Paths, atomic writes, directory locks and output files."""
