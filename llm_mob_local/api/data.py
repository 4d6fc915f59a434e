"""`load` and `samples`."""

from typing import Any

import pandas as pd

from llm_mob_local.api.arguments import DataSource, configure_source
from llm_mob_local.api.signatures import expand_options
from llm_mob_local.evaluation.setup import SplitOptions
from llm_mob_local.importing.loading import open_dataset, open_stays
from llm_mob_local.importing.options import ImportOptions, SourceOptions
from llm_mob_local.importing.stays import Stays


@expand_options(ImportOptions)
def load(data: DataSource, **options: Any) -> Stays:
    """Import stays, check-ins or GPS fixes, or open an imported directory.

    Args:
        data: A file, a directory, a DataFrame, or "demo".

    Returns:
        The stays, with `table`, `report()` and `save()`.

    Example:
        >>> stays = mob.load("demo")
        >>> print(stays.report())
    """
    return open_stays(*configure_source(SourceOptions, data, options))


@expand_options(SplitOptions)
def samples(data: DataSource = "demo", **options: Any) -> pd.DataFrame:
    """List the stays with their splits, for another system to predict.

    Args:
        data: A built-in data set's name, a file, a directory, a DataFrame or `Stays`.

    Returns:
        One row per stay. `target` is True for the stays to predict, and `score` identifies them
        by `sample_id`.

    Example:
        >>> targets = mob.samples("demo").query("target")
    """
    config, in_memory_data = configure_source(SplitOptions, data, options)
    dataset = open_dataset(config, in_memory_data)
    table = dataset.to_paper_table().rename(columns={"id": "sample_id"})
    if dataset.has_trajectories:
        table = table.join(dataset.stays[["started_at", "trajectory_id"]])
    is_target = dataset.is_target & (table["split"] == config.split)
    return table.assign(target=is_target).reset_index(drop=True)
