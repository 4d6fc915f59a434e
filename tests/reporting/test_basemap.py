"""The offline basemap that pages embed."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely

from llm_mob_local.reporting.maps.basemap import build_basemap, build_map_resources


def make_positions(*positions):
    return pd.DataFrame(positions, columns=["latitude", "longitude"])


def is_land(encoded, latitude, longitude):
    """Apply the even-odd rule to the decoded rings, as the page does."""
    rings = [
        np.reshape(path, (-1, 2)).cumsum(axis=0) / encoded["unitsPerDegree"]
        for path in encoded["paths"]
    ]
    return (
        sum(shapely.contains_xy(shapely.Polygon(ring), longitude, latitude) for ring in rings) % 2
    )


@pytest.mark.parametrize(
    ("land", "water", "label"),
    [
        ((40.756, -73.986), (40.67, -74.045), "Times Square"),  # Upper New York Bay
        ((41.88, -87.65), (41.88, -87.5), "Chicago"),  # Lake Michigan
        ((-16.85, 179.98), (-16.9, -179.6), None),  # Taveuni, on the antimeridian
    ],
)
def test_detail_separates_land_from_water(land, water, label):
    basemap = build_basemap(make_positions(land))
    assert is_land(basemap["land"], *land)
    assert not is_land(basemap["land"], *water)
    assert [water[1] // 0.5, water[0] // 0.5] in np.array(basemap["cells"]).tolist()
    assert label is None or label in [name for name, _, _ in basemap["labels"]]


def test_overview_covers_the_world_where_there_is_no_detail():
    basemap = build_basemap(make_positions((0, -140)))
    assert not basemap["land"]["paths"]
    assert is_land(basemap["overview"], 48.85, 2.35)
    assert not is_land(basemap["overview"], 30, -40)


def test_size_is_bounded_and_the_densest_cell_has_detail():
    fjords = [(latitude, 5 + (latitude - 60) * 1.1) for latitude in np.arange(58, 71, 0.5)]
    tokyo = [(35.69, 139.7 + index / 1000) for index in range(5)]
    basemap = build_basemap(make_positions(*fjords, *tokyo))
    assert len(json.dumps(basemap, separators=(",", ":"))) < 2e6
    assert "Kabukicho" in [name for name, _, _ in basemap["labels"]]


def test_scaled_coordinates_get_no_basemap_and_no_tile_server():
    resources = build_map_resources(make_positions((0.3, -0.2)), in_degrees=False)
    assert (resources.basemap, resources.tile_origin) == (None, "")
    assert build_map_resources(make_positions((None, None))) is None
