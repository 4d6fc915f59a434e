"""The options that select a data source and control how it is parsed."""

import codecs
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, PositiveFloat, model_validator

from llm_mob_local.data.splits import TargetRule
from llm_mob_local.importing.roles import NAMES_BY_ROLE
from llm_mob_local.options import option

DateOrder = Literal["day-first", "month-first", "year-first"]

UNDATED_DATASETS = ("demo", "fsq", "geolife")
TRAJECTORY_BENCHMARKS = ("nyc", "tokyo")
BUILT_IN_DATASETS = (*UNDATED_DATASETS, *TRAJECTORY_BENCHMARKS)
BUILT_IN_PREFIX = "builtin:"
"""Selects a built-in data set when a local path has the same name."""
DATAFRAME_SOURCE_NAME = "DataFrame"
"""The value of `dataset` when the source is a DataFrame."""
UTC = "UTC"

_UTC_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?(?::00)?")


@cache
def _load_zone_names() -> dict[str, str]:
    """Return the canonical name of each time zone, keyed by its lowercase name."""
    utc_aliases = dict.fromkeys(["z", "gmt", "etc/utc", "etc/gmt"], UTC)
    return {name.lower(): name for name in available_timezones()} | utc_aliases


def normalize_zone(text: str) -> str | None:
    """Return a zone's canonical form, such as `Asia/Tokyo` or `+09:00`, or None if invalid."""
    text = text.strip().lower()
    if offset := _UTC_OFFSET.fullmatch(text):
        return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
    return _load_zone_names().get(text.replace(" ", "_"))


def _validate_zone(text: str) -> str:
    if zone := normalize_zone(text):
        return zone
    zone_by_city = {key.rpartition("/")[2]: name for key, name in _load_zone_names().items()}
    similar_cities = get_close_matches(text.lower().rpartition("/")[2], zone_by_city, n=1)
    example = zone_by_city[similar_cities[0]] if similar_cities else "Europe/Paris"
    raise ValueError(f"{text!r} is not a time zone. Give a name such as {example}, or +01:00")


def _parse_column_mapping(mapping: Any) -> dict[str, str]:
    """Parse `user=A,time=B`, or a dict, into a column name for each role."""
    if isinstance(mapping, str):
        pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", mapping)]
        mapping = {role.strip().lower(): name.strip() for role, _, name in pairs}
    if unknown_roles := [role for role in mapping if role not in NAMES_BY_ROLE]:
        raise ValueError(
            f"there is no role {unknown_roles[0]!r}. Write user=A,time=B,place=C, "
            f"with roles out of {', '.join(NAMES_BY_ROLE)}"
        )
    return {role: str(name or "") for role, name in mapping.items()}


def _validate_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding. Give one such as cp932 or gbk") from None


def find_built_in_name(dataset: str) -> str | None:
    """Return the name of the built-in data set that `dataset` refers to, or None.

    `TRAJECTORY_BENCHMARKS` are case-sensitive, because GETNext's own directory is named `NYC`.
    """
    name = dataset.lower().removeprefix(BUILT_IN_PREFIX)
    if name in TRAJECTORY_BENCHMARKS and dataset.removeprefix(BUILT_IN_PREFIX) != name:
        return None
    return name if name in BUILT_IN_DATASETS else None


def _resolve_dataset(dataset: str) -> str:
    """Return a built-in data set's name, or else an absolute path."""
    if name := find_built_in_name(dataset):
        return name
    return (
        dataset if dataset == DATAFRAME_SOURCE_NAME else str(Path(dataset).expanduser().absolute())
    )


Zone = Annotated[str, AfterValidator(_validate_zone)]


class ImportOptions(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True):
    """How to parse a source. The defaults of `stay_metres` and `stay_minutes` are the paper's."""

    columns: Annotated[dict[str, str], BeforeValidator(_parse_column_mapping)] | None = option(
        None, "The column of each role, by name or by number from 1.", "user=A,time=B,place=C"
    )
    timezone: Zone | None = option(None, "The users' local time zone, such as Asia/Tokyo.", "ZONE")
    recorded_in: Zone | None = option(None, "The time zone of timestamps that state none.", "ZONE")
    date_order: DateOrder | None = option(None, "How to read ambiguous dates such as 04/05/2024.")
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = option(
        None, "The text encoding, if it is not UTF-8, UTF-16 or Western European.", "NAME"
    )
    crs: str | None = option(
        None, "The coordinate reference system, if coordinates are not degrees.", "EPSG:2056"
    )
    keep_unknown: bool = option(False, "Keep users and places with IDs such as `unknown`.")
    stay_metres: PositiveFloat = option(200, "GPS: maximum distance from a stay's first fix.")
    stay_minutes: PositiveFloat = option(30, "GPS: minimum duration of a stay.")
    gap_hours: PositiveFloat = option(24, "GPS: maximum gap between two fixes of a stay.")
    place_metres: PositiveFloat | None = option(
        None, "GPS: cluster places by DBSCAN with this radius. The paper uses 20.", "FLOAT"
    )

    def to_import_options(self) -> ImportOptions:
        """Return the `ImportOptions` fields only, without those that a subclass adds."""
        return ImportOptions(**self.get_import_overrides())

    def get_import_overrides(self) -> dict[str, Any]:
        """Return the `ImportOptions` fields whose values differ from their defaults."""
        return self.model_dump(include={*ImportOptions.model_fields}, exclude_defaults=True)


class SourceOptions(ImportOptions, frozen=True):
    dataset: Annotated[str, AfterValidator(_resolve_dataset)] = option(
        "demo", "demo, fsq, geolife, nyc, tokyo, or your own file or directory.", "DATA"
    )


class DatasetOptions(SourceOptions, frozen=True):
    targets: TargetRule = option(
        "paper",
        "Which stays are scored. loose suits sparse data; trajectories is GETNext's and "
        "STHGCN's protocol, which nyc and tokyo imply; trails and trails-sample are "
        "Massive-STEPS', and show a method the future; trails-by-time does not.",
    )

    @model_validator(mode="before")
    @classmethod
    def _add_implied_targets(cls, values: dict[str, Any]) -> dict[str, Any]:
        if find_built_in_name(str(values.get("dataset"))) in TRAJECTORY_BENCHMARKS:
            return {"targets": "trajectories"} | values
        return values
