"""Read Parquet and GeoParquet files."""

import io
from collections import defaultdict

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from llm_mob_local.importing.limits import SizeBudget, check_column_count

_BYTES_PER_VALUE = 4


def read_parquet(content: bytes, budget: SizeBudget | None = None) -> pd.DataFrame:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    _count_decoded_size(content, file.metadata, budget or SizeBudget(len(content)))
    if b"geo" in (file.schema_arrow.metadata or ()):
        import geopandas

        geo_table: pd.DataFrame = geopandas.read_parquet(io.BytesIO(content))
        return geo_table
    return pd.DataFrame(file.read().to_pandas(integer_object_nulls=True))


def _count_decoded_size(
    content: bytes, metadata: pyarrow.parquet.FileMetaData, budget: SizeBudget
) -> None:
    """Count the size of the table from its metadata, and from its strings in small batches."""
    check_column_count(metadata.num_columns)
    subject = f"its {metadata.num_rows:,} rows of {metadata.num_columns:,} columns"
    encodings = defaultdict[str, set[str]](set)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for index in range(group.num_columns):
            chunk = group.column(index)
            value_bytes = max(_BYTES_PER_VALUE, metadata.schema.column(index).length or 0)
            budget.check_expansion(chunk.total_uncompressed_size, subject)
            budget.consume_bytes(chunk.num_values * value_bytes, subject)
            if chunk.physical_type == "BYTE_ARRAY":
                encodings[chunk.path_in_schema].update(chunk.encodings)
    # A dictionary or a shared prefix stores a long string once, however often it is repeated.
    for path, names in encodings.items():
        is_delta = any(name.startswith("DELTA") for name in names)  # has no dictionary reader
        file = pyarrow.parquet.ParquetFile(
            pa.BufferReader(content), metadata=metadata, read_dictionary=[] if is_delta else [path]
        )
        for batch in file.iter_batches(128 if is_delta else 2**18, columns=[path]):
            budget.consume_bytes(sum(map(_count_text_bytes, batch.columns)), subject)


def _count_text_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _count_text_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_text_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _count_text_bytes(array.values)
    if isinstance(array, pa.DictionaryArray):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(pc.sum(lengths, min_count=0).as_py())
    return int(array.nbytes)
