"""Run two batches concurrently, so that the device does not idle during Python code.

On a CPU, each batch has half of the threads: a small model's operations are too brief to keep
every thread busy. On a GPU they alternate in one thread: the host schedules one batch while the
device computes the other.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import chain, islice, zip_longest

import torch

from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.runtime import SMALL_MODEL_PARAMETERS, Runtime


class Streams:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._thread_count = torch.get_num_threads()
        is_small = (
            runtime.device.type == "cpu" and checkpoint.parameter_count < SMALL_MODEL_PARAMETERS
        )
        self.is_threaded = is_small and self._thread_count > 1
        self.count = 2 if self.is_threaded or runtime.device.type == "cuda" else 1
        self._pool = ThreadPoolExecutor(
            2, initializer=_set_thread_count, initargs=(self._thread_count // 2,)
        )

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in input order. A single item runs on all threads."""
        iterator = iter(items)
        first_items = [*islice(iterator, 2 if self.is_threaded else 0)]
        if len(first_items) < 2:
            yield from map(function, chain(first_items, iterator))
            return
        try:
            yield from self._pool.map(
                function, chain(first_items, iterator), buffersize=2 * self.count
            )
        finally:
            torch.set_num_threads(
                self._thread_count
            )  # the default for any thread that starts later

    def merge_iterators[Item](self, iterators: list[Iterator[Item]]) -> Iterator[Item]:
        """Yield the items of `iterators` as they become ready. No item may be None."""
        if len(iterators) < 2 or not self.is_threaded:
            alternating = chain.from_iterable(zip_longest(*iterators))
            yield from (item for item in alternating if item is not None)
            return
        running = {self._pool.submit(next, iterator, None): iterator for iterator in iterators}
        try:
            while running:
                future = next(as_completed(running))
                iterator = running.pop(future)
                if (item := future.result()) is not None:
                    running[self._pool.submit(next, iterator, None)] = iterator
                    yield item
        finally:
            torch.set_num_threads(self._thread_count)


def _set_thread_count(count: int) -> None:
    torch.get_num_threads()  # trigger PyTorch's lazy per-thread default before overriding it
    torch.set_num_threads(count)
