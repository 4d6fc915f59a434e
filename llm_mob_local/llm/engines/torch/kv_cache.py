"""Keys and values in fixed slots: one pool for shared prefixes, and one for what follows them."""

from collections.abc import Callable

from torch import Tensor

from llm_mob_local.llm.engines.torch.padding import KEY_MULTIPLE, round_up


class KVCache:
    """Each pool is [layers, 2, slots, H, tokens, D]. A CPU commits a slot's memory on first use."""

    def __init__(
        self,
        allocate: Callable[[int, int], Tensor],
        prefix_shape: tuple[int, int],
        sequence_shape: tuple[int, int],
    ) -> None:
        """Each shape is a pool's slots and tokens, which `allocate` turns into its tensor."""
        slot_count, length = sequence_shape
        self.prefixes = allocate(*prefix_shape)
        self.sequences = allocate(slot_count, round_up(length, KEY_MULTIPLE))
        self._zeroed_count = 0

    def get_prefix(self, slot: int, length: int) -> Tensor:
        return self.prefixes[:, :, slot, :, :length]

    def initialize_slot(self, slot: int) -> None:
        """Zero a slot before its first use, as no mask would hide a NaN in it."""
        if slot >= self._zeroed_count:
            self.sequences[:, :, self._zeroed_count : slot + 1].zero_()
            self._zeroed_count = slot + 1

    def copy_slot(self, source: int, target: int, length: int) -> None:
        self.sequences[:, :, target, :, :length] = self.sequences[:, :, source, :, :length]
