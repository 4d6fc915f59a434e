"""`describe`."""

from typing import Any

from llm_mob_local.api.arguments import DataSource, configure_source, partition_options
from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.applications.describe import description
from llm_mob_local.applications.describe.description import Description
from llm_mob_local.applications.describe.diary import Diary
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.importing.loading import open_dataset, open_stays
from llm_mob_local.importing.options import UNDATED_DATASETS, DatasetOptions, SourceOptions
from llm_mob_local.llm.options import EngineOptions, ModelOptions
from llm_mob_local.options import format_flag, validate_options


@expand_options(SourceOptions, EngineOptions)
def describe(
    data: DataSource = "demo",
    user: Id | None = None,
    stays: int = 20,
    model: PathLike | None = None,
    **options: Any,
) -> Description:
    """Describe one user's latest stays and routine, and infer their home and workplace.

    Args:
        data: "demo", "fsq", "geolife", a file, a directory, a DataFrame or `Stays`.
        user: The user's ID. It is optional if the data has only one user.
        stays: The number of latest stays to describe in sentences.
        model: A language model that writes a summary, and chooses home and work.

    Returns:
        The description, with `stays`, `summary`, `model_summary`, `home`, `work` and `notes`.

    Example:
        >>> print(mob.describe("demo", user=3).home)
    """
    if stays < 0:
        raise UserError("--stays cannot be negative. Give 0 for none.")
    engine_options, import_options = partition_options(EngineOptions, options)
    if engine_options and not model:
        raise UserError(
            f"{format_flag(min(engine_options))} is for a model. Give --model, or leave it out."
        )
    config, in_memory_data = configure_source(SourceOptions, data, import_options)
    model_options = validate_options(ModelOptions, model=model, **engine_options) if model else None
    if in_memory_data is None and config.dataset in UNDATED_DATASETS:
        diary = Diary.from_bundled_dataset(
            open_dataset(DatasetOptions(**config.model_dump())), user
        )
    else:
        diary = Diary.from_table(open_stays(config, in_memory_data).table, user)
    return description.describe_diary(diary, stays, model_options)
