"""Metrics, baselines and significance tests, shared by every source of predictions."""
