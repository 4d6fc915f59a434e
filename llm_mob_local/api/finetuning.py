"""`finetune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llm_mob_local.api.arguments import DataSource, configure_source, to_list
from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.errors import UserError
from llm_mob_local.importing.loading import open_dataset
from llm_mob_local.methods.finetuning.adapter import AdapterCard
from llm_mob_local.methods.finetuning.options import FinetuneOptions


@expand_options(FinetuneOptions, unlisted={"dataset"})
def finetune(data: DataSource | Sequence[DataSource], out: PathLike, **options: Any) -> AdapterCard:
    """Train a LoRA adapter for `rank` and `blend`, or for `generate`. It resumes if interrupted.

    Args:
        data: "demo", "fsq", "geolife", a file, a directory, a DataFrame or `Stays`, or a list
            of them.
        out: The adapter's directory.

    Returns:
        The contents of `adapter_card.json`. Its `progress.best` is the checkpoint that was kept.

    Example:
        >>> card = mob.finetune("demo", "adapter", minutes=2)
        >>> result = mob.run("demo", adapter="adapter")
    """
    sources = [configure_source(FinetuneOptions, source, options) for source in to_list(data)]
    if not sources:
        raise UserError("`data` is an empty list. Give at least one data set.")
    datasets = [open_dataset(config, in_memory_data) for config, in_memory_data in sources]
    # This imports PyTorch, which an error in the options or the data should not wait for.
    from llm_mob_local.methods import finetune as training

    first_config, _ = sources[0]
    return training.finetune(first_config, datasets, Path(out))
