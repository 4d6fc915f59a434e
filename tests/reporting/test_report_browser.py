"""The interactive behaviour of `report`, in Chromium and Firefox."""

import re
from urllib.parse import urlencode

import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from support.browsers import DESKTOP_WIDTH, PHONE_WIDTH, has_overlap, in_chromium_only, is_within
from support.common import read_prediction_lines

import llm_mob_local as mob

MARKUP = '</script><img src=x onerror="alert(1)"> $a$ {{ 7*7 }} &=#'
# 0.001 degrees of latitude are 111 m.
LATITUDES = {"office": 48.8, "kiosk": 48.8001, "home": 48.85, MARKUP: 48.9, "resort": 43.8}
HOME_DAYS = range(60, 65)  # zero-based day numbers
EMPTY_DAYS = range(65, 68)


def make_stays():
    """Return daily stays at 09:00 and 18:00, except on HOME_DAYS (one stay) and EMPTY_DAYS."""
    first_day = pd.Timestamp("2024-01-01")
    schedule = [(0, 1, 1, "resort"), (0, 3, 1, "kiosk")]  # day, hour, hours and place
    for day in range(74):
        if day not in (*HOME_DAYS, *EMPTY_DAYS):
            schedule += [(day, 9, 8, "office"), (day, 18, 3, MARKUP if day % 7 == 6 else "home")]
    schedule += [(HOME_DAYS[0], 10, 5 * 24 - 12, "home"), (HOME_DAYS[-1], 23, 0.5, "kiosk")]
    rows = []
    for user in "ann", f"!{MARKUP}":
        for day, hour, hours, place in sorted(schedule):
            start = first_day + pd.Timedelta(days=day, hours=hour)
            end = start + pd.Timedelta(hours=hours)
            rows.append((user, start, end, place, place.title(), LATITUDES[place], 2.3))
    columns = ["user", "started_at", "finished_at", "place", "category", "lat", "lon"]
    table = pd.DataFrame(rows, columns=columns)
    is_test = table.groupby("user").cumcount() >= 120
    return table.assign(split=is_test.map({False: "train", True: "test"}))


@pytest.fixture(scope="session")
def town_report(tmp_path_factory):
    """The path of a report on `make_stays`, whose runs element predict a constant ranking."""
    directory = tmp_path_factory.mktemp("town_report")
    make_stays().to_csv(source := directory / "<b>.csv", index=False)
    answers = {MARKUP: [MARKUP], "near": ["kiosk"], "far": ["home"], "silent": []}
    for index, (name, places) in enumerate(answers.items()):
        predict_constant = lambda question, places=places: places  # noqa: E731
        mob.run(source, predict_constant, targets="loose", name=name, out=directory / f"{index}")
    runs = [directory / f"{index}" for index in range(len(answers))]
    mob.report(runs, directory / "report.html", individuals=True)
    return directory / "report.html"


@pytest.fixture(scope="session")
def demo_runs(tmp_path_factory):
    """A directory with two runs on the demo data, and their report."""
    directory = tmp_path_factory.mktemp("demo")
    for method in "markov", "last-place":
        mob.run("demo", method, out=directory / method)
    mob.report([directory / "markov", directory / "last-place"], directory / "report.html")
    return directory


def open_cases(page, path, width=DESKTOP_WIDTH, **state):
    page.open(path, urlencode(state), width)
    page.wait_until(lambda: get_status(page))


def get_status(page):
    return page.get_texts("#count")[0]


def get_sample_id(page):
    return int(re.match(r"Sample (\d+)", page.get_texts("#case > h3")[0])[1])


def test_cases_are_filtered_by_user_and_outcome(page, demo_runs):
    open_cases(page, demo_runs / "report.html")
    page.select_option("[name=user]", "7")
    page.select_option("[name='run.markov']", "right")
    page.select_option("[name='run.last-place']", "wrong")
    lines = zip(
        read_prediction_lines(demo_runs / "markov"),
        read_prediction_lines(demo_runs / "last-place"),
        strict=True,
    )
    expected = [
        markov
        for markov, last_place in lines
        if markov["user_id"] == 7
        and markov["prediction"][:1] == [markov["truth"]] != last_place["prediction"][:1]
    ]
    page.click("#next")
    assert get_status(page) == f"Case 2 of {len(expected)}"
    assert page.get_texts("#case > h3 mark") == [f"place {expected[1]['truth']}"]
    assert page.get_texts(".answer:first-child li") == [
        f"place {p}" for p in expected[1]["prediction"]
    ]
    assert page.get_texts(".answer:first-child p") == [expected[1]["reason"]]
    assert not page.get_texts(".map")  # the demo has no coordinates

    page.select_option("[name='run.last-place']", "right")
    assert get_status(page) == "No case fits these filters."


@in_chromium_only
def test_empty_ranking_has_outcome_no_answer(page, demo_runs):
    lines = read_prediction_lines(demo_runs / "markov")
    empty = [line for line in lines if not line["prediction"]]
    wrong = [line for line in lines if line["prediction"][:1] not in ([], [line["truth"]])]
    for outcome, expected in {"no answer": empty, "wrong": wrong}.items():
        open_cases(page, demo_runs / "report.html", **{"run.markov": outcome})
        assert get_status(page) == f"Case 1 of {len(expected)}"
        assert page.get_texts(".answer:first-child h4") == [f"markov {outcome}"]


@in_chromium_only
def test_cases_are_filtered_by_time_kind_and_sample_id(page, demo_runs, demo):
    lines = pd.DataFrame(read_prediction_lines(demo_runs / "markov")).set_index("sample_id")
    times = demo.stays.set_index("id")["started_at"][lines.index].dt
    open_cases(page, demo_runs / "report.html")
    expected = True
    for key, choice, mask in [
        ("kind", "frequent", lines["earlier_visits"] >= 5),
        ("hour", "18", times.hour == 18),
        ("weekday", "Tue", times.day_of_week == 1),
    ]:
        page.select_option(f"[name={key}]", choice)
        expected &= mask
        assert get_status(page) == f"Case 1 of {expected.sum()}"
        assert get_sample_id(page) == lines.index[expected][0]

    excluded_id = lines.index[~expected][100]
    page.click("#sample")
    page.press_keys(str(excluded_id), Keys.ENTER)
    assert get_sample_id(page) == excluded_id
    assert get_status(page) == f"Case {lines.index.get_loc(excluded_id) + 1} of {len(lines)}"
    page.press_keys("000", Keys.ENTER)
    assert get_status(page) == f"This page has no sample {excluded_id}000."


def test_reload_link_and_back_restore_state(page, town_report):
    def get_state():
        values = page.run_script(
            "return [...document.querySelectorAll('select')].map((s) => s.value)"
        )
        return values, page.get_texts("#count, #case > h3")

    open_cases(page, town_report)
    start = get_state()
    page.select_option("[name=user]", f"!{MARKUP}")
    page.select_option("[name=category]", "Home")
    page.select_option("#outcomes select", "wrong")
    page.click("#next")
    selected_state, link = get_state(), page.driver.current_url.partition("#")[2]
    assert get_status(page).startswith("Case 2 of")

    page.driver.refresh()
    page.wait_until(lambda: get_state() == selected_state)
    page.click("nav a[href='#breakdowns']")
    assert abs(page.get_boxes("#breakdowns")[0]["top"]) < 2
    page.driver.refresh()
    page.wait_until(lambda: get_state() == selected_state)
    for _ in range(4):
        page.driver.back()
    page.wait_until(lambda: get_state() == start)

    page.open(town_report, link)
    page.wait_until(lambda: get_state() == selected_state)
    assert 0 < page.get_boxes("#case > h3")[0]["top"] < 800


def test_url_fragment_is_not_parsed_as_markup(page, town_report):
    open_cases(page, town_report, sample=MARKUP, user=MARKUP, section=MARKUP)
    assert get_status(page) == f"This page has no sample {MARKUP}."
    page.open(town_report, "hour=%&__proto__=1&run.gone=right&kind=constructor")
    assert page.wait_until(lambda: get_status(page)).startswith("Case 1 of")


def test_map_distinguishes_truth_from_predictions(page, town_report):
    open_cases(page, town_report, category="Office")
    key = page.get_texts(".key li span")
    assert key[0] == "The truth: place office (Office), ranked first by frequency"
    assert key[1].endswith("11 km from the truth")
    assert key[2:] == [
        "near: place kiosk (Kiosk), 11 m from the truth",
        "far: place home (Home), 5.6 km from the truth",
    ]
    assert page.get_texts("#map .marker.truth") == ["✓"]
    assert page.get_texts("#map .marker.incorrect") == ["1", "2", "3"]
    assert "Paris" in page.get_texts("#map .locality")
    markers = page.get_boxes("#map .marker")
    (viewport,) = page.get_boxes("#map")
    assert all(is_within(marker, viewport) for marker in markers)
    assert not has_overlap(markers)
    # The resort, 556 km away, does not widen the view.
    assert markers[0]["y"] - markers[1]["y"] > viewport["height"] / 2

    page.select_option("[name=category]", "Home")
    assert page.get_texts(".key li span")[0] == "The truth: place home (Home), ranked first by far"


def test_timeline_covers_every_day(page, town_report):
    open_cases(page, town_report, weekday="Sat", hour="9")  # day 68, just after the days off
    lanes = page.get_texts(".timeline :is(.day, .gap)")
    assert lanes[-2:] == ["3 days with no stay", "Sat, day 69"]
    days = [int(lane.split()[-1]) - 1 for lane in lanes[:-2]]
    assert days == [*range(days[0], EMPTY_DAYS[0])]
    bars, lane_boxes = (
        page.get_boxes(".timeline .stay"),
        page.get_boxes(".timeline .day rect"),
    )
    for day in HOME_DAYS[1:-1]:
        lane = lane_boxes[days.index(day)]
        covered = sum(bar["width"] for bar in bars if abs(bar["y"] - lane["y"]) < 2)
        assert covered == pytest.approx(lane["width"], abs=3)


def test_stays_and_places_are_selectable_by_keyboard_and_touch(page, town_report):
    open_cases(page, town_report, PHONE_WIDTH, weekday="Sat", hour="9")
    page.run_script("document.querySelector('#previous').focus()")
    page.press_keys(Keys.ENTER, Keys.TAB, Keys.TAB, Keys.LEFT)  # the first case has no previous one
    readout = ".timeline .readout"
    assert page.get_texts(readout) == ["Tue, day 65, 23:00, for 30 min: place kiosk (Kiosk)"]
    page.press_keys(Keys.LEFT)
    assert page.get_texts(readout) == ["Fri, day 61, 10:00, for 48 h or more: place home (Home)"]
    page.press_keys(Keys.TAB, Keys.HOME)
    assert page.get_texts(".map .readout") == ["place kiosk (Kiosk): 2 earlier stays"]

    page.run_script("document.querySelector('.timeline').scrollIntoView({block: 'center'})")
    bar = page.get_boxes(".timeline .stay")[-1]
    touch = ActionBuilder(page.driver, mouse=PointerInput("touch", "touch"))
    near_point = int(bar["right"] + 4), int(bar["bottom"] + 4)
    touch.pointer_action.move_to_location(*near_point).pointer_down().pointer_up()
    touch.perform()
    assert page.get_texts(readout)[0].endswith("place kiosk (Kiosk)")
    ActionChains(page.driver).move_to_element(page.find_element(".timeline .stay.truth")).perform()
    assert page.get_texts(readout)[0].endswith("09:00, for 8 h 0 min: place office (Office)")


def assert_tables_scroll_under_sticky_labels(page):
    for table in "#by-weekday-figure .scroll", "#scores > .scroll":
        page.run_script("document.querySelector(arguments[0]).scrollLeft = 9999", table)
        container, cells = (
            page.get_boxes(table)[0],
            page.get_boxes(f"{table} tbody tr:first-child > *"),
        )
        label, last = cells[0], [cell for cell in cells if cell["y"] == cells[0]["y"]][-1]
        assert is_within(label, container)
        assert is_within(last, container)
        assert label["right"] <= last["left"]


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_names_are_escaped_and_page_fits_viewport(page, town_report, width):
    open_cases(page, town_report, width, weekday="Sun", hour="18")
    page.run_script(
        "document.querySelectorAll('details').forEach((element) => (element.open = true))"
    )
    for selector in (
        ".scores tbody th",
        "#case > h3",
        ".answer h4",
        ".answer ol",
        ".key",
        "#made h3",
    ):
        assert MARKUP in page.get_texts(selector)[0]
    assert page.run_script("return [...document.images].every((image) => image.naturalWidth > 0)")
    assert page.run_script("return document.documentElement.scrollWidth") <= width
    assert_tables_scroll_under_sticky_labels(page)
    if width == PHONE_WIDTH:
        controls = page.get_boxes(":is(select, button, input, nav a):not([hidden] *)")
        assert min(box["height"] for box in controls) >= 40


@pytest.fixture(scope="session")
def fsq_report(benchmarks, tmp_path_factory):
    mob.report("gpt-3.5:fsq/top1", path := tmp_path_factory.mktemp("fsq") / "report.html")
    return path


@in_chromium_only
def test_full_fsq_report_is_under_10_mb(page, fsq_report):
    open_cases(page, fsq_report)
    assert get_status(page) == "Case 1 of 12,141"
    page.select_option("#outcomes select", "wrong")
    page.select_option("[name=kind]", "frequent")
    assert "units from the truth" in page.get_texts(".key")[0]  # its coordinates are not degrees
    assert fsq_report.stat().st_size < 10e6
