"""Locality names for coordinates."""

import pandas as pd
import pytest

from llm_mob_local.applications.gazetteer import add_localities


@pytest.mark.parametrize(
    ("latitude", "longitude", "area_metres", "expected"),
    [
        (40.7553, -73.9817, 920, "Times Square"),
        (40.7608, -73.9733, 920, "NE of Times Square"),
        (40.7608, -73.9733, 0, "Times Square"),
        (40.7286, -73.9934, 0, "East Village"),
        (35.6950, 139.7030, 0, "Kabukicho"),
        (40.8584, -73.7819, 119_476, "New York City"),
        (-20.665, 139.29, 0, "21 km W of Soldiers Hill"),
    ],
)
def test_coordinates_are_named(latitude, longitude, area_metres, expected):
    table = pd.DataFrame(
        [{"latitude": latitude, "longitude": longitude, "area_metres": area_metres}]
    )
    assert add_localities(table)["locality"].tolist() == [expected]


def test_neighbourhood_is_preferred_to_the_centre_of_its_city():
    city_hall = pd.DataFrame([{"latitude": 40.71427, "longitude": -74.00597}])
    assert add_localities(city_hall)["locality"].item() in ("Tribeca", "Financial District")


def test_missing_and_remote_coordinates_have_no_name():
    table = pd.DataFrame(
        {"latitude": [None, 0, 40.7564, 40.7564], "longitude": [None, -140, -73.9865, -73.9865]},
        index=[7, 7, 3, 1],
    )
    assert add_localities(table)["locality"].fillna("").tolist() == ["", "", *["Times Square"] * 2]
    assert add_localities(table[:1])["locality"].isna().all()
    assert "locality" not in add_localities(pd.DataFrame({"location_id": [1]}))
