"""Read the track points of Garmin's Training Center XML, which activity exports mix with GPX."""

import pandas as pd

from llm_mob_local.importing.formats.records import build_table
from llm_mob_local.importing.formats.xml_records import iterate_xml_records
from llm_mob_local.importing.limits import SizeBudget

_COLUMN_BY_TAG = {
    "Time": "utc_time",
    "LatitudeDegrees": "latitude",
    "LongitudeDegrees": "longitude",
}


def read_tcx(content: bytes, budget: SizeBudget) -> pd.DataFrame:
    points = iterate_xml_records(content, {"Trackpoint"}, _COLUMN_BY_TAG, budget)
    rows = (list(map(point.get_text, _COLUMN_BY_TAG)) for point in points)
    return build_table(rows, list(_COLUMN_BY_TAG.values()))
