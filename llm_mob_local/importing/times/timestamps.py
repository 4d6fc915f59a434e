"""Parse timestamps in mixed formats.

A timestamp is split into its date, time of day and zone. Even millions of rows have few unique
values of each part, so formats are tried on the unique values only.
"""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from llm_mob_local.importing.fields.values import Column, map_unique, parse_numbers
from llm_mob_local.importing.options import UTC, normalize_zone

_OFFSET_BY_ABBREVIATION = dict(
    re.findall(
        r"([a-z]+)(\S+)",
        "hst-10 akst-9 akdt-8 pst-8 pdt-7 mst-7 mdt-6 cdt-5 est-5 edt-4 brt-3 wet+0 west+1 bst+1 "
        "cet+1 mez+1 cest+2 mesz+2 eet+2 sast+2 eest+3 msk+3 wib+7 hkt+8 sgt+8 awst+8 jst+9 kst+9 "
        "acst+9:30 aest+10 aedt+11 nzst+12 nzdt+13",
    )
)
_AMBIGUOUS_ABBREVIATIONS = ("cst", "ist", "ast")  # such a timestamp is parsed as naive
_US_ABBREVIATIONS = ["cdt", "est", "edt", "mst", "mdt", "pst", "pdt"]

_ABBREVIATION_PATTERN = "|".join([*_OFFSET_BY_ABBREVIATION, *_AMBIGUOUS_ABBREVIATIONS])
_CLOCK_PATTERN = r"\d{1,2}(?::\d\d(?::\d\d)?(?:[.,]\d+)?(?:\s*[ap]\.?m\b\.?)?|\s?[ap]\.?m\b\.?)"
_ZONE_PATTERN = rf"(?:utc|gmt)?[+-]\d[\d:]*|utc|gmt|z|(?:{_ABBREVIATION_PATTERN})\b"
_TIMESTAMP_PATTERN = (
    rf"(?is)^(?P<date>.*?)(?P<clock>{_CLOCK_PATTERN})\s*(?P<zone>{_ZONE_PATTERN})?(?P<rest>.*)$"
)
# As Unix time, ten digits that begin with 19 or 20 would be after 2030, so they are YYYYMMDDHH.
_COMPACT_PREFIX = r"^((?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d)[T_ -]?([0-2]\d)"
_FRACTION_AND_ZONE = r"(\.\d+)?(\s*[A-Za-z+-].*)?$"
_COLON_REPLACEMENTS = {
    rf"{_COMPACT_PREFIX}([0-5]\d)([0-5]\d){_FRACTION_AND_ZONE}": r"\1 \2:\3:\4\6",
    rf"{_COMPACT_PREFIX}([0-5]\d){_FRACTION_AND_ZONE}": r"\1 \2:\3\5",
    rf"{_COMPACT_PREFIX}{_FRACTION_AND_ZONE}": r"\1 \2:00\4",
    rf"^DATE([0-2]?\d)\.([0-5]\d)\.([0-5]\d){_FRACTION_AND_ZONE}": r"\1\2:\3:\4\6",
    r"^DATE([0-2]?\d)[.h]([0-5]\d)(\s*[A-Za-z+-].*)?$": r"\1\2:\3\4",
}

_CHUNK_ROW_COUNT = 250_000
_EPOCH_SECONDS_RANGE = 0.6e9, 4.1e9  # 1989 to 2099, and likewise in ms, µs and ns
_SPREADSHEET_DAYS_RANGE = 32_500, 73_000
_SPREADSHEET_DAY_OF_EPOCH = 25_569


def split_timestamps(
    text: Column,
    includes_date: bool,
) -> pd.DataFrame:
    """Split timestamps into the string columns `date`, `clock` and `zone`, with NaN if absent.

    The flag says that `text` must include the date, because no other column has it. Then 04.07.24
    is a date, and otherwise it is a time of day.
    """
    if len(text) > _CHUNK_ROW_COUNT:  # chunking bounds the memory of the intermediate arrays
        offsets = range(0, len(text), _CHUNK_ROW_COUNT)
        chunks = (text.iloc[offset : offset + _CHUNK_ROW_COUNT] for offset in offsets)
        return pd.concat([split_timestamps(chunk, includes_date) for chunk in chunks])
    text = text.str.replace("\u00a0", " ").str.replace("\u202f", " ")
    needs_colons = ~text.str.contains(r"(?:^|[ T])\d\d?:\d\d|^1[0-8]\d{8,}")
    if needs_colons.any():
        text = text.mask(needs_colons, _insert_colons(text[needs_colons], includes_date))
    groups = pc.extract_regex(pa.array(text), _TIMESTAMP_PATTERN)
    date, clock, zone, remainder = (
        pd.Series(pc.struct_field(groups, index), text.index, "str") for index in range(4)
    )
    date = (date + " " + remainder).fillna(text).str.strip()
    parts = pd.DataFrame({"date": date, "clock": clock, "zone": zone})
    return parts.mask(parts == "")


def parse_timestamps(parts: pd.DataFrame, days: Column) -> pd.DataFrame:
    """Combine split timestamps with their parsed `days`.

    Return the columns `clock`, a naive datetime or NaT if invalid, and `zone`, or NaN if absent.
    """
    clocks = parts["clock"].str.replace(r"[.,]\d+", "", regex=True)
    times_of_day = map_unique(clocks, _parse_times_of_day)
    zone = map_unique(parts["zone"], _parse_zones)
    has_no_clock = parts["clock"].isna()  # a spreadsheet omits 00:00
    clock = (days + times_of_day.mask(has_no_clock, pd.Timedelta(0))).astype("M8[s]")
    has_invalid_zone = zone.isna() & parts["zone"].notna()
    times = pd.DataFrame({"clock": clock.mask(has_invalid_zone), "zone": zone.mask(zone == "")})
    may_be_numeric = has_no_clock & days.isna()
    if may_be_numeric.any():
        times.loc[may_be_numeric] = _parse_numeric_times(
            parse_numbers(parts["date"][may_be_numeric])
        )
    return times


def _insert_colons(text: Column, includes_date: bool) -> Column:
    """Rewrite the time of day in 20240504T150000Z, 2024050415 or 04.05.2024 15.00 with colons."""
    date_pattern = r"(.*\d,?[ T]+)" if includes_date else r"(.*\d,?[ T]+)?"
    array = pa.array(text)
    for template, replacement in _COLON_REPLACEMENTS.items():
        pattern = template.replace("DATE", date_pattern)
        array = pc.replace_substring_regex(array, pattern, replacement)
    return pd.Series(array, text.index, "str")


def _parse_zones(suffixes: Column) -> Column:
    """Return canonical zones, with "" for an ambiguous abbreviation and NaN for an invalid zone.

    CST is -06:00 if `suffixes` also contains another US abbreviation.
    """
    suffixes = suffixes.str.lower()
    replacements = dict.fromkeys(_AMBIGUOUS_ABBREVIATIONS, "") | _OFFSET_BY_ABBREVIATION
    if suffixes.isin(_US_ABBREVIATIONS).any():
        replacements["cst"] = "-6"
    offsets = suffixes.replace(replacements)
    return offsets.map(normalize_zone).astype("str").mask(offsets == "", "")


def _parse_times_of_day(clocks: Column) -> Column:
    """Parse strings such as `15:30` or `3pm` as timedeltas from midnight, with NaT if invalid."""
    fields = clocks.str.lower().str.extract(r"(\d+):?(\d*):?(\d*)\s*([ap]?)")
    hour, minute, second = (("0" + fields[index]).astype(int) for index in range(3))
    is_12_hour = fields[3] != ""
    is_hour_valid = (hour <= 12).where(is_12_hour, hour * 60 + minute <= 24 * 60)
    is_valid = is_hour_valid & (minute < 60) & (second < 61)
    hour = hour.mask(is_12_hour, hour % 12 + 12 * (fields[3] == "p"))
    total_seconds = (3600 * hour + 60 * minute + second).where(is_valid)
    return pd.to_timedelta(total_seconds, "s").astype("m8[s]")


def _parse_numeric_times(values: Column) -> pd.DataFrame:
    """Parse Unix times in s, ms, µs or ns as UTC, and spreadsheet serial days as naive times."""
    epoch_seconds = pd.Series(float("nan"), values.index)
    for scale in 1, 1e3, 1e6, 1e9:
        is_in_range = (values / scale).between(*_EPOCH_SECONDS_RANGE)
        epoch_seconds = epoch_seconds.fillna((values // scale).where(is_in_range))
    serial_seconds = ((values - _SPREADSHEET_DAY_OF_EPOCH) * 86400).round()
    serial_seconds = serial_seconds.where(values.between(*_SPREADSHEET_DAYS_RANGE))
    clock = pd.to_datetime(epoch_seconds.fillna(serial_seconds), unit="s").astype("M8[s]")
    zone = pd.Series(UTC, values.index).where(epoch_seconds.notna())
    return pd.DataFrame({"clock": clock, "zone": zone})
