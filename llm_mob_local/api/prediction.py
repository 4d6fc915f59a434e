"""`predictor` and `load_predictor`."""

from pathlib import Path
from typing import Any

from llm_mob_local.api.arguments import DataSource, partition_options
from llm_mob_local.api.data import load
from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.applications import MIN_PEOPLE
from llm_mob_local.applications.predictor import storage
from llm_mob_local.applications.predictor.predictor import Predictor
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.llm.options import ModelOptions
from llm_mob_local.methods.custom import UserMethod
from llm_mob_local.methods.registry import DEFAULT_PREDICT_METHOD, METHOD_OPTIONS, create_method

_SAVED_OPTIONS = {"method", *METHOD_OPTIONS} - {"top_k", "new", *ModelOptions.model_fields}


@expand_options(ImportOptions, method_options=True, unlisted={"paper_protocol"})
def predictor(
    data: DataSource,
    method: str | UserMethod | None = None,
    *,
    min_people: int = MIN_PEOPLE,
    **options: Any,
) -> Predictor:
    """Create a predictor of future stays. It fits on its first call, and reuses that fit.

    Args:
        data: A file, a directory, a DataFrame, `Stays`, or "demo".
        method: A method's name, or your function or `Method`. The default is "habit", or "blend"
            with `adapter`.
        min_people: Withhold other users' places that have fewer visitors. 1 shows every place.

    Returns:
        The predictor. It keeps any language model loaded until `close()` or the end of `with`.

    Example:
        >>> with mob.predictor("demo", "frequency") as predictor:
        ...     print(predictor.predict(at="Friday 09:00"))
    """
    import_options, method_options = partition_options(ImportOptions, options)
    method_instance = create_method(method, method_options, DEFAULT_PREDICT_METHOD)
    return Predictor(load(data, **import_options), method_instance, min_people=min_people)


@expand_options(ImportOptions, method_options=True, unlisted=_SAVED_OPTIONS)
def load_predictor(
    folder: PathLike, data: DataSource, *, min_people: int = MIN_PEOPLE, **options: Any
) -> Predictor:
    """Load a predictor that `Predictor.save` or the `fit` command wrote.

    The method and its options are the saved ones, including the defaults of `top_k` and `model`.

    Args:
        folder: The predictor's directory.
        data: The users' stays, which the directory does not contain.
        min_people: Withhold other users' places that have fewer visitors. 1 shows every place.

    Returns:
        The predictor, already fitted.

    Example:
        >>> mob.predictor("demo", "frequency").save("predictor")
        >>> predictor = mob.load_predictor("predictor", "demo")
    """
    import_options, method_options = partition_options(ImportOptions, options)
    method, fits = storage.read_predictor(Path(folder), method_options)
    return Predictor(load(data, **import_options), method, fits, min_people)
