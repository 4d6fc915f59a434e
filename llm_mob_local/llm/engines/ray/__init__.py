"""Data-parallel inference: one engine on each Ray worker."""
