"""`fill_masked`."""

from contextlib import closing
from pathlib import Path

import pandas as pd

from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.applications.predictor.storage import read_predictor
from llm_mob_local.applications.submission import fill_masked_rows
from llm_mob_local.importing.humob import read_humob_rows
from llm_mob_local.methods.companions import create_days_method, warn_of_unused_options
from llm_mob_local.methods.custom import UserMethod
from llm_mob_local.methods.registry import create_method


@expand_options()
def fill_masked(
    data: PathLike | pd.DataFrame,
    method: str | UserMethod | None = None,
    *,
    seed: int | None = None,
    predictor: PathLike | None = None,
) -> pd.DataFrame:
    """Predict the masked rows of a HuMob challenge file, which is the challenge's submission.

    Args:
        data: A file or a DataFrame with the columns `uid`, `d`, `t`, `x` and `y`. A masked row has
            `x` and `y` of 999.
        method: As for `run` with `task="days"`. The default is "habit".
        seed: The seed of a method that makes random choices; 0 if not set.
        predictor: A saved predictor's directory, which then selects the method and the seed. The
            method is still fitted on `data`, so that it has seen no masked day.

    Returns:
        The masked rows in their order, with the predicted `x` and `y`.

    Example:
        >>> import pandas as pd
        >>> rows = {"uid": 1, "d": [0, 1], "t": 20, "x": [79, 999], "y": [84, 999]}
        >>> mob.fill_masked(pd.DataFrame(rows), "usual-place").values.tolist()
        [[1, 1, 20, 79, 84]]
    """
    options = {"method": method, "seed": seed}
    if predictor is None:
        method_instance = create_method(method, {"seed": seed}, task="days")
    else:
        given = {name: value for name, value in options.items() if value is not None}
        saved_method, _ = read_predictor(Path(predictor), given)
        method_instance = create_days_method(saved_method)
        warn_of_unused_options(saved_method, method_instance)
    with closing(method_instance):
        rows = read_humob_rows(data if isinstance(data, pd.DataFrame) else Path(data).expanduser())
        submission = fill_masked_rows(rows, method_instance)
    has_integer_ids = submission["uid"].str.fullmatch(r"0|[1-9][0-9]{0,17}").all()
    return submission.astype({"uid": int}) if has_integer_ids else submission
