"""Load the built-in datasets: the demo and the paper's two benchmarks."""

import io

import pandas as pd

from llm_mob_local.data import archive, demo
from llm_mob_local.data.dataset import Dataset, split_by_day
from llm_mob_local.data.splits import SPLITS
from llm_mob_local.data.table import COLUMNS, add_synthetic_dates

BENCHMARKS = {"fsq": "foursquare", "geolife": "geolife"}
"""The file name prefix of each benchmark in the archive."""
BENCHMARK_NOTE = (
    "This benchmark has no dates and keeps the published protocol, which splits each user "
    "separately. So a trained method may be fitted on other users' stays from after a target."
)
_BEIJING_UTC_OFFSET_MINUTES = 8 * 60  # Geolife's times are UTC, and most stays are in Beijing


def load_dataset(name: str) -> Dataset:
    """Load "demo" or one of `BENCHMARKS`. A benchmark is downloaded on first use."""
    if name == "demo":
        stays = split_by_day(add_synthetic_dates(demo.simulate_population().stays))
        return Dataset(name, stays, synthetic=True)
    files = archive.read_directory(f"data/{name}")
    stays = pd.concat(
        pd.read_csv(io.BytesIO(files[f"{BENCHMARKS[name]}_{split}.csv"])).assign(split=split)
        for split in SPLITS
    )
    stays = add_synthetic_dates(stays.sort_values("user_id", kind="stable", ignore_index=True))
    if "duration" in stays:
        stays["duration"] = stays["duration"].astype(int)
    return Dataset(
        name,
        stays.filter([*COLUMNS, "id", "start_day"]),
        pooled_place=1,
        local_offset_minutes=_BEIJING_UTC_OFFSET_MINUTES if name == "geolife" else 0,
        notes=(BENCHMARK_NOTE,),
    )
