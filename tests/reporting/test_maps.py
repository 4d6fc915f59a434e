"""The forecast, predictions and itinerary pages, in Chromium and Firefox."""

import io
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from support.browsers import PHONE_WIDTH, has_overlap, in_chromium_only, is_within
from support.stay_files import make_commuters, make_diary, write_file

import llm_mob_local as mob
from llm_mob_local.applications.gazetteer import add_localities
from llm_mob_local.reporting.backtests import build_backtest_table
from llm_mob_local.reporting.maps import basemap
from llm_mob_local.reporting.maps.forecast import render_forecast_page
from llm_mob_local.reporting.maps.itineraries import write_itineraries
from llm_mob_local.reporting.maps.predictions import render_predictions_page
from llm_mob_local.reporting.maps.provenance import Provenance

MARKUP = '</script><img src=x onerror="alert(1)"><!-- {{ 7*7 }}'
TIMES_SQUARE = 40.7564, -73.9865
EAST_VILLAGE = 40.7293, -73.9874
PERIOD = "2024-01-22", "2024-02-05"  # two weeks from a Monday, after the stays
SATURDAY_11 = 5 * 24 + 11
MONDAY = pd.Timestamp("2024-01-22 09:00")


def make_stays():
    """Return six users at an office on weekdays at 09:00, and 18 at a market on Saturdays at 11:00.

    On Saturdays, the first six are at the office at 11:00 as well. Homes are 2 km apart.
    """
    stays = make_commuters(user_count=24, day_count=21)
    is_first_six = stays["user"].astype(int) < 6
    stays = stays[is_first_six | (stays["place"] != "office")]
    is_moved = is_first_six & (stays["place"] == "market")
    stays.loc[is_moved[stays.index], ["place", "category"]] = "office", "Office"
    stays["lat"] = 40.9
    stays["lon"] = -74.1 - stays["user"].astype(int) / 40
    stays.loc[stays["place"] == "office", ["lat", "lon"]] = EAST_VILLAGE
    stays.loc[stays["place"] == "market", ["lat", "lon"]] = TIMES_SQUARE
    return stays


@pytest.fixture(scope="session")
def area_forecast():
    return mob.forecast(make_stays(), *PERIOD, area_metres=1000)


@pytest.fixture(scope="session")
def area_page(area_forecast, tmp_path_factory):
    path = tmp_path_factory.mktemp("forecast") / "page.html"
    path.write_bytes(render_forecast_page(area_forecast))
    return path


@pytest.fixture(scope="session")
def place_forecast():
    return mob.forecast(make_stays().replace("Office", MARKUP), *PERIOD)


def write_predictions_page(table):
    provenance = Provenance(MARKUP, MARKUP, MARKUP)
    return write_file(render_predictions_page(add_localities(table), provenance, []), "p.html")


def make_predictions():
    """Return Ann's next places (eight within 80 m, and one in Los Angeles), and two more lists."""
    latitude, longitude = TIMES_SQUARE
    rows = [
        ("ann", pd.NaT, "own", 1, "home", 0.4, None, *EAST_VILLAGE, "She always goes home."),
        ("ann", pd.NaT, "own", 2, "bar", 0.2, MARKUP, latitude, longitude, MARKUP),
        ("ann", pd.NaT, "own", 3, "beach", 0.1, "Beach", 34.01, -118.49, None),
    ]
    for rank in range(4, 11):
        position = latitude + rank / 15_000, longitude
        rows.append(("ann", pd.NaT, "own", rank, f"shop{rank}", 0.01, None, *position, None))
    rows += [
        ("ann", MONDAY, "own", 2, "gym", 0.1, "Gym", None, None, ""),
        ("ann", MONDAY, "own", 1, "office", 0.8, "Office", *EAST_VILLAGE, "Most Mondays."),
        ("=bob", MONDAY, "everyone", 1, "office", None, "Office", *EAST_VILLAGE, "Popular."),
    ]
    columns = ["user_id", "at", "basis", "rank", "location_id", "probability", "description"]
    table = pd.DataFrame(rows, columns=[*columns, "latitude", "longitude", "reason"])
    return table.assign(after=pd.Series(MONDAY - pd.Timedelta("1D"), table.index[:-1]))


def get_text(page, selector):
    (text,) = page.get_texts(selector)
    return text


def get_metres_per_pixel(page):
    number, unit = get_text(page, ".leaflet-control-scale-line").split()
    (box,) = page.get_boxes(".leaflet-control-scale-line")
    return float(number) * {"m": 1, "km": 1000}[unit] / box["width"]


def get_selected_names(page):
    """Return the name in the table's highlighted row, and the name in the map's tooltip."""
    return page.get_texts("#rows [aria-current] button, .leaflet-tooltip")


def click_element(page, element):
    ActionChains(page.driver, duration=0).move_to_element(element).click().perform()


def reload_when_url_has(page, text):
    page.wait_until(lambda: text in page.driver.current_url)
    page.driver.refresh()


def has_horizontal_overflow(page):
    return page.run_script("return document.documentElement.scrollWidth > innerWidth")


def test_forecast_opens_on_its_peak_and_answers_for_each_day(page, area_page, area_forecast):
    page.open(area_page)
    peak = area_forecast.arrivals.query("locality == 'Times Square'").iloc[0]
    assert get_text(page, "#answer").startswith(
        "On Saturday 27 January 2024, the busiest area is Times Square at 11:00\N{EN DASH}12:00, "
        f"when {peak['arrivals']:.2f} arrivals are expected "
        f"(90% interval: {peak['lower']} to {peak['upper']}). No other day has a higher peak."
    )
    assert get_selected_names(page) == ["Times Square"] * 2
    assert "East Village" in page.get_texts(".locality")
    assert page.get_boxes("#map .land")[0]["width"] > 0

    page.click("#days [value='2024-01-30']")
    assert page.get_texts("#answer strong") == ["East Village", "09:00\N{EN DASH}10:00"]
    assert get_text(page, "#when").startswith("Tue 2024-01-30, 09:00")
    script = "return [...document.querySelectorAll('#chart div')].map((bar) => bar.title)"
    totals = [float(title.split()[1]) for title in page.run_script(script)]
    rows = area_forecast.arrivals.query("hour.dt.day == 30")
    assert len(totals) == 24
    assert totals[9] == pytest.approx(rows.query("hour.dt.hour == 9")["arrivals"].sum(), abs=0.006)
    assert sum(totals) == pytest.approx(rows["arrivals"].sum(), abs=0.05)

    page.click("#chart div:nth-child(19)")
    assert " km wide" in page.get_texts("#rows td")[0]  # the homes, pooled
    assert get_text(page, "#selection") == "East Village has no figure of its own at this hour."
    page.find_element("#hour").send_keys(Keys.END)
    page.click("#later")
    assert get_text(page, "#when").startswith("Wed 2024-01-31, 00:00")
    assert get_text(page, "#count") == "Nothing can be shown for this hour."


def test_selection_is_shared_by_map_table_and_url(page, area_page):
    page.open(area_page, f"hour={SATURDAY_11}")
    assert page.get_texts("#rows button") == ["Times Square", "East Village"]
    assert not get_selected_names(page)
    column = page.get_texts("thead th").index(get_text(page, "th[aria-sort=descending]"))
    rates = [float(text) for text in page.get_texts(f"#rows td:nth-child({column + 1})")]
    assert rates == sorted(rates, reverse=True)

    hexagons = page.driver.find_elements("css selector", "#map .cell")
    north, south = sorted(hexagons, key=lambda hexagon: hexagon.rect["y"])
    thresholds = [float(label.split()[0]) for label in page.get_texts("#legend span:has(i)")[1:]]
    swatches = page.driver.find_elements("css selector", "#legend i")
    for hexagon, rate in zip((north, south), rates, strict=True):
        swatch = swatches[sum(threshold <= rate for threshold in thresholds)]
        colour = re.findall(r"\d+", swatch.value_of_css_property("background-color"))[:3]
        assert re.findall(r"\d+", hexagon.value_of_css_property("fill"))[:3] == colour

    click_element(page, south)
    assert get_selected_names(page) == ["East Village"] * 2
    reload_when_url_has(page, "area=")
    assert get_selected_names(page) == ["East Village"] * 2

    page.find_element("#rows [tabindex='0']").send_keys(Keys.ARROW_UP)
    page.press_keys(Keys.ENTER)
    assert get_selected_names(page) == ["Times Square"] * 2
    page.press_keys(Keys.TAB)
    assert page.run_script("return !document.activeElement.closest('#rows')")

    for fragment, error in ("area=nowhere", "no area nowhere"), ("hour=336", "no hour 336"):
        page.run_script("location.hash = arguments[0]", fragment)
        page.wait_until(lambda error=error: error in get_text(page, "#error"))


def test_slider_and_rows_are_both_visible_on_a_phone(page, area_page):
    page.open(area_page, width=PHONE_WIDTH, height=640)
    assert not has_horizontal_overflow(page)
    page.run_script("document.querySelector('#rows').scrollIntoView({block: 'center'})")
    viewport = {"left": 0, "top": 0, "right": PHONE_WIDTH, "bottom": 640}
    boxes = page.get_boxes(".hour-controls, #rows")
    assert all(is_within(box, viewport) for box in boxes)
    assert not has_overlap(boxes)


def test_map_zooms_and_pans_and_names_are_escaped(page, place_forecast):
    page.open(write_file(render_forecast_page(place_forecast), "page.html"), "hour=9&place=office")
    assert get_selected_names(page) == [f"{MARKUP} (office)"] * 2
    assert f"{MARKUP} (office), East Village," in get_text(page, "#answer")
    initial_scale = get_metres_per_pixel(page)
    page.click("#zoom-in")
    assert get_metres_per_pixel(page) == pytest.approx(initial_scale / 2, rel=0.05)
    page.click("#zoom-fit")
    assert get_metres_per_pixel(page) == initial_scale

    (before,) = page.get_boxes("#map .cell")
    page.find_element("#map").send_keys(Keys.ARROW_LEFT)
    page.wait_until(lambda: page.get_boxes("#map .cell")[0]["x"] > before["x"] + 40)


def test_tiles_load_only_after_confirmation(page, place_forecast, serve, monkeypatch):
    paths = []
    tile = io.BytesIO()
    Image.new("RGB", (1, 1)).save(tile, "png")

    def respond(path):
        paths.append(path)
        return 200, {"Content-Type": "image/png"}, tile.getvalue()

    origin = serve(respond)
    monkeypatch.setattr(basemap, "TILE_URL", origin + "/{z}/{x}/{y}.png")
    page.open(write_file(render_forecast_page(place_forecast), "page.html"))
    page.click(".tiles-toggle")
    assert "which area you view" in page.find_element(".tiles-notice").text
    assert not page.drain_violations()
    assert not paths

    page.click(".tiles-confirm")
    page.wait_until(lambda: not page.get_boxes(".leaflet-tile:not(.leaflet-tile-loaded)"))
    page.click(".tiles-toggle")
    assert not page.get_boxes(".leaflet-tile")
    assert paths
    assert all(event.startswith(f"requested {origin}/") for event in page.drain_violations())


@in_chromium_only
def test_forecast_without_coordinates_or_rows_has_no_map(page, place_forecast):
    arrivals = place_forecast.arrivals.drop(columns=["latitude", "longitude", "locality"])
    page.open(
        write_file(render_forecast_page(replace(place_forecast, arrivals=arrivals)), "page.html")
    )
    assert get_selected_names(page) == ["Market (market)"]
    assert not page.get_boxes("#map")
    page.open(
        write_file(
            render_forecast_page(replace(place_forecast, arrivals=arrivals[:0])), "empty.html"
        )
    )
    assert get_text(page, "#answer") == "Nothing can be shown for Monday 22 January 2024."


def test_predictions_fit_the_likely_places_and_zoom_on_click(page):
    page.open(write_predictions_page(make_predictions()))
    assert page.get_texts("#rows button")[:2] == ["Place home", f"{MARKUP} (bar)"]
    assert page.get_texts("#rows small")[0] == "East Village · 40.7293, -73.9874"
    assert "4,000 km from number 1" in page.get_texts("#rows .place")[2]
    assert page.get_texts("#rows .reason") == ["She always goes home.", MARKUP]
    assert page.get_texts("#method, #source") == [MARKUP] * 2
    (viewport,) = page.get_boxes("#map")
    markers = [box for box in page.get_boxes("#map .marker") if is_within(box, viewport)]
    assert len(markers) == 9
    assert not has_overlap(markers)
    initial_scale = get_metres_per_pixel(page)
    assert initial_scale < 20

    click_element(page, page.find_element("#map .marker.first"))
    assert get_selected_names(page) == ["Place home"] * 2
    assert get_metres_per_pixel(page) < initial_scale / 2
    page.click("#rows tr:nth-child(3) td")
    reload_when_url_has(page, "place=beach")
    assert get_selected_names(page) == ["Beach (beach)"] * 2
    assert is_within(page.get_boxes("#map .marker.selected")[0], page.get_boxes("#map")[0])
    assert not page.get_boxes(".land-overview")
    page.run_script(
        "for (let step = 0; step < 10; step++) arguments[0].click()", page.find_element("#zoom-out")
    )
    assert page.get_boxes(".land-overview")[0]["width"] > 0


def test_predictions_are_selected_by_user_and_time(page):
    page.open(write_predictions_page(make_predictions()), "user=99", width=PHONE_WIDTH)
    assert get_text(page, "#error").startswith("This page has no user 99.")
    assert not page.get_texts("#rows tr, .marker")

    page.select_option("#user", "ann")
    assert not get_text(page, "#error")
    assert not has_horizontal_overflow(page)
    assert "last stay began at Sun 2024-01-21 09:00" in get_text(page, "#question")
    assert not page.find_element("#everyone").is_displayed()
    page.select_option("#time", "Mon 2024-01-22 09:00")
    assert page.get_texts("#rows .number") == ["1", "80.0%", "2", "10.0%"]
    assert "no position" in page.get_texts("#rows .place")[1]

    page.find_element("#find").send_keys("BO")
    assert page.get_texts("#user option") == ["=bob"]
    reload_when_url_has(page, "bob")
    assert page.find_element("#everyone").is_displayed()
    assert "They have no stays" in get_text(page, "#question")
    page.find_element("#find").send_keys("nobody")
    assert get_text(page, "#question") == "No user matches."
    assert not page.get_texts("#rows tr")


@in_chromium_only
def test_predictions_without_coordinates_keep_64_bit_ids(page):
    table = make_predictions().drop(columns=["description", "latitude", "longitude"])[:1]
    table = table.assign(location_id=2**62 + 1, user_id=7, timezone="Europe/Paris")
    page.open(write_predictions_page(table))
    assert page.get_texts("#rows button") == [f"Place {2**62 + 1}"]
    assert "(Europe/Paris)" in get_text(page, "#question")
    assert not page.get_boxes("#map")
    page.open(write_predictions_page(table[:0]))
    assert get_text(page, "#question") == "There are no predictions."


@in_chromium_only
def test_places_across_the_antimeridian_are_shown_together(page):
    table = make_predictions()[:2].assign(latitude=-16.8, longitude=[179.99, -179.99])
    page.open(write_predictions_page(table))
    west, east = page.get_boxes("#map .marker")
    metres = (east["x"] - west["x"]) * get_metres_per_pixel(page)
    assert metres == pytest.approx(2130, rel=0.05)


@in_chromium_only
def test_itinerary_draws_stays_and_hours_on_one_time_axis(page):
    stays = pd.concat([make_diary().replace("office", MARKUP), make_diary(user="bob")])
    predictor = mob.predictor(stays, "frequency")
    itineraries = predictor.predict_day("Tuesday")
    write_itineraries(
        Path("day.html"), itineraries, predictor, build_backtest_table(predictor, "day")
    )
    page.open("day.html", width=PHONE_WIDTH)
    assert "Tuesday 2024-04-02" in get_text(page, "#question")
    assert page.get_texts("#rows button") == [
        "1. Place home",
        f"2. Place {MARKUP}",
        "1. Place home",
    ]
    assert page.get_texts("#rows .period")[2] == "17:30\u201324:00"
    assert len(page.get_texts("#hours tr")) == 24
    assert not has_horizontal_overflow(page)
    office, hours = page.get_boxes("#stays div")[1], page.get_boxes("#bars > div")
    assert (office["left"], office["right"]) == pytest.approx(
        (hours[9]["left"], hours[16]["right"]), abs=1
    )

    page.select_option("#user", "bob")
    page.click("#rows tr:nth-child(2) td")
    assert "Place office, 100.0%" in get_text(page, "#selection")
    reload_when_url_has(page, "user=bob")
    assert page.get_texts("#key span") == ["1. Place home", "2. Place office"]
