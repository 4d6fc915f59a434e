"""Convert LibCity's atomic files: visits in a `.dyna` file, and places in a `.geo` file."""

import pandas as pd


def join_libcity(dyna: pd.DataFrame, geo: pd.DataFrame | None) -> pd.DataFrame:
    """Join the visits in `dyna` with the places in `geo`.

    LibCity's converters write local times with a Z suffix, and points as `[longitude, latitude]`.
    """
    table = dyna.drop(columns=["dyna_id", "type"], errors="ignore")
    if "time" in table:
        table["time"] = table["time"].str.strip().str.removesuffix("Z")
    if geo is not None and "geo_id" in geo and "location" in table:
        places = geo.drop(columns="type", errors="ignore")
        places = places.drop_duplicates("geo_id").set_index("geo_id")
        table = table.join(places[places.columns.difference(table.columns)], on="location")
    if "coordinates" in table:
        point = table.pop("coordinates").str.extract(r"^\s*\[([^][,]+),([^][,]+)")
        table = table.assign(longitude=point[0], latitude=point[1])
    return table.rename(columns={"location": "location_id"})
