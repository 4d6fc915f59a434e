"""A method's learned state: a flat dict of arrays, with a key prefix for each component."""

from typing import Any

Weights = dict[str, Any]
"""NumPy arrays by name."""


def add_key_prefix(prefix: str, state: Weights) -> Weights:
    """Return `state` with each key renamed to `prefix/key`."""
    return {f"{prefix}/{key}": array for key, array in state.items()}


def select_by_key_prefix(prefix: str, state: Weights) -> Weights:
    """Return the `prefix/key` entries of `state`, with the prefix removed."""
    start = f"{prefix}/"
    return {key.removeprefix(start): array for key, array in state.items() if key.startswith(start)}
