"""The coordinates, names and categories of places, where enough users reported them."""

import pandas as pd

from llm_mob_local.data.table import COORDINATES, PLACE_COLUMNS


def compute_public_details(table: pd.DataFrame, min_people: int) -> pd.DataFrame:
    """Return the details indexed by place. A value is NaN unless `min_people` users reported it.

    Coordinates need at least two users. If too few report the same ones, as with GPS data, the
    result is the mean over users.
    """
    places = pd.DataFrame(index=pd.Index(table["location_id"].unique(), name="location_id"))
    for column in table.columns.intersection(["name", "category"]):
        places = places.join(_get_modal_values(table, [column], min_people))
    if "latitude" in table:
        min_users = max(2, min_people)
        user_means = table.groupby(["location_id", "user_id"], observed=True)[COORDINATES].mean()
        place_groups = user_means.dropna().groupby("location_id", observed=True)
        means = place_groups.mean()[place_groups.size() >= min_users].round(5)
        places = places.join(_get_modal_values(table, COORDINATES, min_users).combine_first(means))
    return places.filter(PLACE_COLUMNS)


def _get_modal_values(table: pd.DataFrame, columns: list[str], min_users: int) -> pd.DataFrame:
    """Return each place's value of `columns` with the most users, if it has `min_users`."""
    user_counts = table.groupby(["location_id", *columns], observed=True)["user_id"].nunique()
    user_counts = user_counts[user_counts >= min_users].sort_values(kind="stable")
    values = user_counts.index.to_frame(index=False)
    return values.drop_duplicates("location_id", keep="last").set_index("location_id")
