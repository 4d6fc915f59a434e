"""Scoring methods on recorded stays: runs, run directories and studies."""
