"""The files that `predict --out` and `forecast --out` write."""

import json
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import make_commuters, write_file

from llm_mob_local.applications.gazetteer import ATTRIBUTION


def make_stays():
    """Return six commuters whose office and market are at Times Square. Homes are in Tokyo."""
    stays = make_commuters(day_count=21).assign(lat=40.7564, lon=-73.9865)
    stays.loc[stays["category"] == "Home", "lat"] = 35.695
    stays.loc[stays["category"] == "Home", "lon"] = 139.703
    return stays


@pytest.mark.parametrize("options", [[], ["--area-metres", 1000]])
def test_forecast_files_have_localities_with_attribution(options):
    stays = make_stays().query("category != 'Home'")
    source = write_file(stays.to_csv(index=False))
    for suffix in "csv", "parquet", "geojson":
        assert ATTRIBUTION in run_cli("forecast", source, *options, "--out", f"out.{suffix}")
    assert set(pd.read_csv("out.csv")["locality"]) == {"Times Square"}
    assert pd.read_parquet("out.parquet").attrs == {"attribution": ATTRIBUTION}
    collection = json.loads(Path("out.geojson").read_text())
    assert collection["attribution"] == ATTRIBUTION
    assert collection["features"][0]["properties"]["locality"] == "Times Square"


def test_forecast_names_and_basemap_reveal_no_withheld_position():
    stays = make_stays()
    stays.loc[(stays["place"] == "market") & (stays["user"] != "000"), ["lat", "lon"]] = None
    source = write_file(stays.to_csv(index=False))
    run_cli("forecast", source, "--out", "out.csv")
    localities = pd.read_csv("out.csv").groupby("location_id")["locality"].first().fillna("")
    assert localities.to_dict() == {"market": "", "office": "Times Square"}

    run_cli("forecast", source, "--out", "out.html")
    page = BeautifulSoup(Path("out.html").read_text(), "html.parser")
    basemap = json.loads(page.select_one("#basemap").text)
    assert all(column < 0 for column, _ in basemap["cells"])  # none is in Tokyo
    assert "Kabukicho" not in str(page)


def test_predictions_have_localities_three_reasons_and_provenance():
    stays = make_stays()
    stays.loc[(stays["user"] == "000") & (stays.index % 7 == 0), "place"] = "gym"
    source = write_file(stays.to_csv(index=False), "private-directory/stays.csv")
    arguments = "predict", source, "--user", "000", "--at", "Saturday 11:00", "--out"
    run_cli(*arguments, "out.csv")
    table = pd.read_csv("out.csv")
    assert table.loc[0, ["location_id", "locality"]].tolist() == ["market", "Times Square"]
    assert "11:00 AM" in table["reason"][0]
    assert table.dropna(subset="reason")["rank"].tolist() == [1, 2, 3]
    assert len(table) > 3
    for place, reason in table[["location_id", "reason"]][:3].to_numpy():
        assert f"place {place} " in reason.lower()

    output = run_cli(*arguments, "out.html")
    page = BeautifulSoup(Path("out.html").read_text(), "html.parser")
    assert page.select_one("#method").text.startswith("habit. A small neural network")
    assert page.select_one("#source").text.startswith(f"stays.csv: {len(stays)} stays of 6 users")
    cells = [cell.text for cell in page.select(".backtest td")]
    assert len(cells) == 6
    assert " ".join(cells) in " ".join(output.split())
    assert "private-directory" not in str(page)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", "End it in"), ("saved/a.csv", "would change"), ("mine.csv", "is not replaced")],
)
def test_invalid_output_path_is_rejected_before_predicting(name, message):
    write_file("mine", "mine.csv")
    arguments = "predict", "no data", "--predictor", "saved", "--out", name
    assert message in run_cli_expecting_error(*arguments)
