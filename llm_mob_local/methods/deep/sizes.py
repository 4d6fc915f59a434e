"""The hyperparameters that `--size` selects."""

from typing import NamedTuple


class NetworkSize(NamedTuple):
    width: int
    layers: int
    """The transformer's layer count. A recurrent network has one layer of twice `width`."""
    feed_forward: int
    batch: int


SIZES = {
    "small": NetworkSize(32, 2, 128, 32),  # MHSA's on Geolife
    "medium": NetworkSize(64, 2, 128, 256),
    "large": NetworkSize(128, 6, 256, 256),  # MHSA's on FSQ
}
