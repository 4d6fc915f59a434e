"""Load `nyc` and `tokyo` with exactly the samples of STHGCN (Yan et al. 2023).

The importer is not used, because it drops the repeated rows that the published counts include.
"""

import logging
from contextlib import suppress
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from llm_mob_local.data.benchmark_files import download_benchmark, load_manifest
from llm_mob_local.data.dataset import Dataset, add_dataset_columns
from llm_mob_local.data.protocols import STHGCN_NOTE, apply_sthgcn_protocol
from llm_mob_local.data.table import COLUMNS, UTC_START
from llm_mob_local.storage.files import get_cache_directory, write_atomically

log = logging.getLogger(__name__)

_TABLE_VERSION = 1
"""Part of the cache key and of the fingerprint. Increase it when a prepared table changes."""
_GETNEXT_FILES = {"train": "NYC_train.csv", "valid": "NYC_val.csv", "test": "NYC_test.csv"}
_GETNEXT_COLUMNS = {
    "POI_id": "location_id",
    "POI_catname": "category",
    "timezone": "offset_minutes",
}
_FOURSQUARE_COLUMNS = [
    *("user_id", "location_id", "category_id", "category"),
    *("latitude", "longitude", "offset_minutes", "utc_time"),
]


def load_trajectory_benchmark(name: str) -> Dataset:
    """Load "nyc" or "tokyo". The first call downloads the file, and caches the prepared table."""
    origin = f"{name}-{load_manifest().files[name].sha256[:16]}-{_TABLE_VERSION}"
    return Dataset(
        name,
        _load_table(name, f"{origin}.parquet"),
        rule="trajectories",
        origin=origin,
        keeps_simultaneous_targets=True,
        notes=(STHGCN_NOTE,),
    )


def _load_table(name: str, cache_file_name: str) -> pd.DataFrame:
    path = get_cache_directory() / cache_file_name
    with suppress(OSError, pa.ArrowException):  # a missing or damaged table is prepared again
        return _parse_table(path.read_bytes())
    with ZipFile(download_benchmark(name)) as archive:
        log.info("Preparing %s, which is then cached.", name)
        table = _prepare_nyc(archive) if name == "nyc" else _prepare_tokyo(archive)
    table = table.filter([*COLUMNS, UTC_START, "id", "start_day"])
    for column in table.select_dtypes("category"):
        table[column] = table[column].cat.remove_unused_categories()
    content = table.to_parquet(index=False, write_page_checksum=True)
    write_atomically(path, content)
    return _parse_table(content)


def _parse_table(content: bytes) -> pd.DataFrame:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    table: pd.DataFrame = file.read().to_pandas()
    # Parquet does not preserve second resolution.
    return table.astype({"started_at": "M8[s]", UTC_START: "M8[s]"})


def _prepare_nyc(archive: ZipFile) -> pd.DataFrame:
    """Read GETNext's three files, which define the split and the trajectories."""
    tables = [
        pd.read_csv(archive.open(f"NYC/{file_name}")).assign(split=split)
        for split, file_name in _GETNEXT_FILES.items()
    ]
    rows = pd.concat(tables, ignore_index=True).rename(columns=_GETNEXT_COLUMNS)
    rows[UTC_START] = pd.to_datetime(rows["UTC_time"], format="%Y-%m-%d %H:%M:%S+00:00")
    return add_dataset_columns(_convert_to_stays(rows))


def _prepare_tokyo(archive: ZipFile) -> pd.DataFrame:
    """Read all check-ins of Yang et al. (2014), and filter and split them."""
    rows = pd.read_csv(
        archive.open("raw/dataset_TSMC2014_TKY.txt"),
        sep="\t",
        encoding="latin-1",
        names=_FOURSQUARE_COLUMNS,
    )
    rows[UTC_START] = pd.to_datetime(rows["utc_time"], format="%a %b %d %H:%M:%S +0000 %Y")
    return apply_sthgcn_protocol(_convert_to_stays(rows))


def _convert_to_stays(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort `rows` by user and local time, as STHGCN does. IDs become text, as in an import."""
    rows["started_at"] = rows[UTC_START] + pd.to_timedelta(rows["offset_minutes"], "min")
    stays = rows.sort_values(["user_id", "started_at"], ignore_index=True)
    stays[UTC_START] = stays.groupby("user_id")[UTC_START].cummax()  # a few offsets are wrong
    zones = {
        offset: "{}{:02}:{:02}".format("-" if offset < 0 else "+", *divmod(abs(offset), 60))
        for offset in stays["offset_minutes"].unique()
    }
    stays["timezone"] = stays["offset_minutes"].map(zones)
    stays["user_id"] = stays["user_id"].astype("category").cat.rename_categories(str)
    return stays.astype(dict.fromkeys(["location_id", "category", "timezone"], "category"))
