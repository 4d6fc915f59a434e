"""Shorten paths for pages, which must not reveal local directories."""

from pathlib import Path


def strip_directories(source: str) -> str:
    """Return the last component of a local path. A Hub ID is returned unchanged."""
    path = Path(source)
    return source if len(path.parts) <= 2 and not path.anchor else path.name
