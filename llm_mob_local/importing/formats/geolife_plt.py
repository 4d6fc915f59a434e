"""Read Geolife's `.plt` track files."""

import pandas as pd

from llm_mob_local.importing.formats.delimited import parse_rows
from llm_mob_local.importing.limits import SizeBudget


def read_plt(content: bytes, budget: SizeBudget) -> pd.DataFrame:
    """Return the GPS fixes. A line with the wrong field count becomes a fix without a time."""
    table, ragged_lines = parse_rows(content, 7, ",", skip_rows=6, budget=budget)
    fixes: pd.DataFrame = table.select([0, 1, 5, 6]).to_pandas()
    fixes = fixes.set_axis(["latitude", "longitude", "date", "time"], axis="columns")
    if not ragged_lines:
        return fixes
    return pd.concat([fixes, pd.DataFrame({"latitude": ragged_lines}, dtype="str")])
