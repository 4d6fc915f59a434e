"""User descriptions: stay sentences, the summary, and home and work."""

import json
import re
import runpy
from html import escape

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import ROOT, run_cli, run_cli_expecting_error
from support.stay_files import make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.applications.describe import model_summary
from llm_mob_local.data.demo import simulate_population
from llm_mob_local.llm.requests import Completion

count_agreements = runpy.run_path(ROOT / "scripts/check_describe.py")["count_agreement"]


def make_stays(*rows):
    return pd.DataFrame(rows, columns=["place", "started_at", "finished_at"]).assign(user="me")


def make_daily_rows(place, days, start_hour, hours):
    times = pd.to_datetime([f"2024-01-{day:02} {start_hour:02}:00" for day in days])
    return [(place, time, time + pd.Timedelta(hours=hours)) for time in times]


def test_sentences_use_local_times_across_dst_transition():
    diary = make_stays(
        ("shop", "2024-03-30 09:05", "2024-03-30 09:50"),
        ("home", "2024-03-30 22:00", "2024-03-31 08:00"),
    )
    assert mob.describe(diary, "me", timezone="Europe/Paris").stays == [
        "On Saturday 2024-03-30 they were at place shop from 09:05 to 09:50, for 45 min.",
        "On Saturday 2024-03-30 they were at place home from 22:00 to 08:00 on Sunday 2024-03-31, "
        "for 9 h.",
    ]


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 4000)), min_size=1, max_size=6))
def test_sentences_round_trip_to_stays(lengths):
    rows = []
    end = pd.Timestamp("2024-05-01")
    for place, (gap, minutes) in enumerate(lengths):
        start = end + pd.Timedelta(minutes=gap)
        end = start + pd.Timedelta(minutes=minutes)
        rows.append((f"p{place}", start, end))
    pattern = (
        r"On \w+ (\S+) .* from (\S+) to (\S+)(?: on \w+ (\S+))?, for (?:(\d+) h ?)?(?:(\d+) min)?\."
    )
    sentences = mob.describe(make_stays(*rows), "me").stays
    for sentence, (_, start, end) in zip(sentences, rows, strict=True):
        match = re.fullmatch(pattern, sentence)
        start_date, start_time, end_time, end_date, hours, minutes = match.groups(0)
        assert pd.Timestamp(f"{start_date} {start_time}") == start
        assert pd.Timestamp(f"{end_date or start_date} {end_time}") == end
        assert pd.Timedelta(hours=int(hours), minutes=int(minutes)) == end - start


def test_summary_and_evidence_match_expected_text():
    week = make_stays(
        *make_daily_rows("flat", range(1, 8), 19, 13), *make_daily_rows("lab", range(2, 6), 9, 8)
    )
    description = mob.describe(week, "me")
    assert description.summary == [
        "They have 11 stays at 2 named places, on 7 days from Monday 2024-01-01 "
        "to Sunday 2024-01-07.",
        "At place flat they have 7 stays, with a median length of 13 h; the commonest hour to "
        "arrive is 19:00 to 20:00 (7 of them).",
        "At place lab they have 4 stays, with a median length of 8 h; the commonest hour to "
        "arrive is 09:00 to 10:00 (4 of them).",
        "Their busiest day is Tuesday, with 2 stays.",
        "Their commonest move is from place flat to place lab, made 4 times.",
    ]
    assert (description.home.place, description.work.place) == ("flat", "lab")
    assert "on 7 of 7 recorded nights" in description.home.evidence
    assert "on 4 of 4 recorded weekdays" in description.work.evidence


@pytest.mark.parametrize(
    ("rows", "home"),
    [
        (make_daily_rows("flat", [1, 2], 22, 9), None),
        (
            make_daily_rows("a", range(1, 10), 22, 9) + make_daily_rows("b", range(10, 18), 22, 9),
            None,
        ),
        (make_daily_rows("flat", range(1, 20), 1, 22), "flat"),
        (
            make_daily_rows("a", range(1, 20), 1, 22) + make_daily_rows("b", range(21, 28), 1, 22),
            "a",
        ),
    ],
    ids=["too few nights", "two homes", "never out", "an earlier home is no workplace"],
)
def test_inconclusive_evidence_gives_none(rows, home):
    description = mob.describe(make_stays(*rows), "me")
    assert (description.home.place, description.work.place) == (home, None)


def test_home_and_work_are_in_local_time():
    utc_stays = make_stays(
        *make_daily_rows("flat", range(1, 15), 11, 12), *make_daily_rows("lab", range(1, 15), 0, 9)
    )
    local = mob.describe(utc_stays, "me", recorded_in="UTC", timezone="Asia/Tokyo")
    assert (local.home.place, local.work.place) == ("flat", "lab")


def test_home_and_work_match_ground_truth_and_trackintel():
    assert count_agreements("demo").to_dict("list") == {"same": [24] * 4}


def test_home_and_work_are_inferred_from_demo_check_ins():
    town = simulate_population()
    check_ins = mob.load(mob.load("demo").table.drop(columns=["duration", "timezone"]))
    workplace_count = 0
    for user, home in town.homes.items():
        description = mob.describe(check_ins, user)
        assert description.home.place == home
        assert description.work.place in (town.workplaces[user], None)
        workplace_count += description.work.place is not None
    assert workplace_count > len(town.homes) / 2


def test_geolife_uses_beijing_time_and_omits_pooled_place(benchmarks):
    first = benchmarks["geolife"].to_paper_table().iloc[0]
    description = mob.describe("geolife", 1, stays=1000)
    hour, minute = divmod((first["start_min"] + 480) % 1440, 60)
    assert (
        f"(day 1) they were at place {first['location_id']} from {hour:02}:{minute:02}"
        in description.stays[0]
    )
    assert not re.search(r"place 1\b", description.model_dump_json(exclude={"notes"}))


def test_cli_prints_text_and_json():
    source = write_file(make_commuters().to_csv(index=False))
    text = run_cli("describe", "--dataset", source, "--user", "002", "--stays", 1)
    assert "Home: place home-2" in text
    assert "checked in at place home-2 (Home) at 18:02." in text
    printed = json.loads(run_cli("describe", "--dataset", source, "--user", "002", "--json"))
    assert (printed["work"]["place"], len(printed["stays"])) == ("office", 20)
    assert "The users are 000, 001" in run_cli_expecting_error(
        "describe", "--dataset", source, "--user", "9"
    )


@pytest.mark.parametrize("model", ["tiny", "smollm2-135m"])
def test_model_output_has_only_user_places_and_no_numbers(model, tiny):
    description = mob.describe(
        make_commuters(), "002", model=str(tiny) if model == "tiny" else model
    )
    assert {description.home.place, description.work.place} <= {"home-2", "office", "market", None}
    assert description.home.place is None or description.home.place != description.work.place
    assert description.summary == mob.describe(make_commuters(), "002").summary
    assert description.model_summary or model == "tiny"  # random weights may reach the token limit
    for sentence in description.model_summary:
        assert not re.search(r"\d", sentence.replace("place home-2 (Home)", ""))


def test_model_output_determines_home_work_and_summary(tiny, monkeypatch):
    def complete_group(engine, group):
        choices = group.requests[0].grammar.choices
        if not choices:
            endings = [(" visits place 2.", 5), (" goes out twice.", 5), (" reaches the.", 47)]
            return [Completion(0, text, 0, 0, token_count) for text, token_count in endings]
        last_place = choices[-2]  # before "cannot tell"
        text = json.dumps({"home": last_place, "work": last_place})
        return [Completion(0, text, 0, 0, 1)]

    monkeypatch.setattr(model_summary, "_complete_group", complete_group)
    rows = make_daily_rows("flat", range(1, 8), 19, 13) + make_daily_rows("lab", range(2, 6), 9, 8)
    description = mob.describe(make_stays(*rows), "me", model=tiny)
    assert (description.home.place, description.work.place) == ("lab", "flat")
    assert description.model_summary == ["Overall, the person visits place lab."]
    assert description.notes[-2:] == [
        "For home, counting alone gives place flat.",
        "For work, counting alone gives place lab.",
    ]


def test_description_has_short_repr_and_escaped_html():
    description = mob.describe(make_stays(*make_daily_rows("<b>", range(1, 8), 19, 13)), "me")
    assert repr(description) == "<Description of user 'me': home '<b>', work None, 7 stays>"
    html = description._repr_html_()
    assert "<b>" not in html
    assert all(
        f"<td>{escape(line)}</td>" in html for line in (*description.summary, *description.stays)
    )
