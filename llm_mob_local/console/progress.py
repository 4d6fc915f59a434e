"""Progress bars on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def show_progress(items: Iterable[Any] = (), **tqdm_options: Any) -> tqdm[Any]:
    interval_s = 0.2 if sys.stderr.isatty() else 30  # a log file keeps every update
    tqdm_options.setdefault("delay", 1)
    return tqdm(
        items,
        mininterval=interval_s,
        maxinterval=max(10, interval_s),
        smoothing=0,
        **tqdm_options,
    )
