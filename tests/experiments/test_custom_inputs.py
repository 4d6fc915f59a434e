"""Runs on imported stays, with custom methods, and from external predictions."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from support.common import read_prediction_lines, run_cli, run_cli_expecting_error
from support.stay_files import CLEAN_CSV, make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.methods.generate.answer import rename_places

STAYS = make_commuters(user_count=3)


@pytest.fixture
def stays_csv():
    return write_file(STAYS.to_csv(index=False), "Town.csv")


def get_first_target_id(data):
    return mob.samples(data).query("target")["sample_id"].iloc[0]


@pytest.mark.parametrize("method", ["habit", "frequency", "markov", "rank", "generate"])
def test_predictions_keep_original_ids(stays_csv, tiny, method):
    model = ["--model", tiny] if method in ("rank", "generate") else []
    arguments = "--method", method, *model, "--limit", 6, "--out", "run"
    table = run_cli("run", "--dataset", stays_csv, *arguments)
    for line in read_prediction_lines("run"):
        assert line["user_id"] in ("000", "001", "002")
        user_places = {"office", "market", f"home-{int(line['user_id'])}"}
        other_homes = {"home-0", "home-1", "home-2"} if method == "habit" else set()
        assert {line["truth"], line["prediction"][0]} <= user_places
        assert {*line["prediction"]} <= user_places | other_homes
        if method != "generate":
            assert re.search(r"\((Office|Market|Home)\)", line["reason"])
    assert run_cli("evaluate", "run") == table


def test_runs_on_file_and_imported_directory_are_comparable(stays_csv):
    run_cli("import", stays_csv, "--out", "fsq")
    for source, directory in (stays_csv, "a"), ("./fsq", "b"):
        assert "GPT" not in run_cli(
            "run", "--dataset", source, "--method", "frequency", "--out", directory
        )
    assert json.loads(run_cli("compare", "a", "b", "--json"))["differences"][0]["acc@1"] == 0
    shutil.rmtree("fsq")
    assert "stands alone" in " ".join(run_cli("evaluate", "b").split())


def test_prompt_uses_place_aliases_and_descriptions(stays_csv, tiny):
    arguments = "prompt", "--dataset", stays_csv, "--sample", get_first_target_id(stays_csv)
    prompt = run_cli(*arguments)
    assert re.search(r"\('09:00 AM', 'Monday', [123], 'Office'\)", prompt)
    assert "home-0" not in prompt
    assert "(Home" in run_cli(*arguments, "--method", "rank", "--model", tiny)


def test_aliases_in_reason_are_replaced_with_original_ids():
    reason = rename_places("The person goes to places 1 and 2 at 2 PM.", {1: '"2"', 2: '"x"'})
    assert reason == 'The person goes to places "2" and "x" at 2 PM.'


def test_filters_apply_only_to_scoring():
    rare = pd.DataFrame({"user": ["000", "new"], "time": STAYS["time"][5], "place": "once"})
    stays = mob.load(pd.concat([STAYS, rare]))
    assert len(stays.table) == len(mob.samples(stays, targets="loose")) == len(STAYS) + 2
    assert len(mob.samples(stays)) == len(STAYS)


def test_sparse_data_error_suggests_loose_targets():
    sparse_csv = write_file(STAYS.iloc[::9].to_csv(index=False))
    message = run_cli_expecting_error("run", "--dataset", sparse_csv, "--method", "frequency")
    assert "the paper's rule that" in message
    assert "--targets loose" in message
    for window in [], ["--history", 0], ["--context", 0]:
        run_cli("run", "--dataset", sparse_csv, "--method", "habit", "--targets", "loose", *window)
    assert "too little" in run_cli_expecting_error(
        "run", "--dataset", write_file(CLEAN_CSV), "--targets", "loose"
    )
    assert "for your own data" in run_cli_expecting_error(
        "run", "--dataset", "demo", "--targets", "loose"
    )


def test_splits_are_monotonic_across_time_zones():
    days = pd.date_range("2024-01-01 23:00", periods=11)
    times = [f"{day}-10:00" for day in days] + [f"{day + pd.Timedelta('2h')}+14:00" for day in days]
    stays = mob.load(pd.DataFrame({"user": 1, "place": 1, "time": times}))
    order = mob.samples(stays, targets="loose")["split"].map({"train": 0, "valid": 1, "test": 2})
    assert order.is_monotonic_increasing


def test_adapter_rejects_other_targets_and_out_of_range_times(stays_csv, tiny):
    run_cli("finetune", "--dataset", stays_csv, "--model", tiny, "--steps", 2, "--out", "adapter")
    adapter_options = "--adapter", "adapter"
    run_cli("run", "--dataset", stays_csv, *adapter_options, "--limit", 2)
    assert "other --targets" in run_cli_expecting_error(
        "run", "--dataset", stays_csv, *adapter_options, "--targets", "loose"
    )
    assert (
        len(json.loads(run_cli("predict", stays_csv, *adapter_options, "--at", "9:00", "--json")))
        == 3
    )
    assert "over a day" in run_cli_expecting_error(
        "predict", stays_csv, *adapter_options, "--at", "Saturday 11:00"
    )
    assert "after that time" in run_cli_expecting_error(
        "predict", stays_csv, *adapter_options, "--at", "2024-02-01 9:00"
    )


def predict_by_time_of_day(question):
    places = [stay.place for stay in question.past if stay.minute == question.minute]
    return {places[-1]: 0.9}


def test_custom_function_works_in_run_and_predictor():
    scoreboard = mob.run(STAYS, predict_by_time_of_day)
    assert scoreboard.scores.loc["predict_by_time_of_day", "acc@1"] == 1
    assert scoreboard.scores.loc["frequency", "acc@1"] < 0.7
    assert scoreboard.predictions["probabilities"][0] == [0.9]
    assert not [*Path().iterdir()]
    answer = mob.predictor(STAYS, predict_by_time_of_day).predict("000", "Saturday 11:00")
    assert answer["prediction"][0] == ["market"]


def test_custom_function_sees_only_past_and_is_not_resumed():
    questions = []

    def record_question(question):
        questions.append(question)
        return []

    scoreboard = mob.run(STAYS, record_question, target_time=False, out="run")
    for question, target in zip(questions, scoreboard.predictions["sample_id"], strict=True):
        assert (question.past[-1].id, question.minute) == (target - 1, None)
    with pytest.raises(mob.UserError, match="another configuration"):
        mob.run(STAYS, predict_by_time_of_day, out="run")


class SecondToLast:
    fit_count = close_count = 0

    def fit(self, examples):
        self.fit_count += 1
        self.examples = [*examples]

    def predict(self, questions):
        return [[question.past[-2].place] for question in questions]

    def close(self):
        self.close_count += 1


def test_custom_object_works_in_run_compare_study_and_report():
    method = SecondToLast()
    scoreboard = mob.run("demo", method, out="custom")
    earlier_stays = mob.samples("demo").query("split != 'test'")
    earlier_stays = earlier_stays[earlier_stays.duplicated("user_id")]
    assert [(question.id, place) for question, place in method.examples] == [
        *earlier_stays[["sample_id", "location_id"]].itertuples(index=False)
    ]
    assert (method.fit_count, method.close_count) == (1, 1)

    mob.run("demo", "markov", out="other")
    accuracy = scoreboard.scores.loc["SecondToLast", "acc@1"]
    assert mob.compare(["custom", "other"]).scores.loc["SecondToLast", "acc@1"] == accuracy
    study = mob.study("table", "demo", method=[method, "last-place"]).scores
    assert study[["row", "acc@1"]].head(2).to_numpy().tolist() == [
        ["SecondToLast", accuracy],
        ["last-place", 0],
    ]
    mob.report(["custom", "other"], "report.html")
    assert "ceiling for markov" in Path("report.html").read_text()


def test_custom_object_can_return_reasons():
    def predict(questions):
        return [mob.Answer(question.id, ["x"], "So.") for question in questions]

    method = SimpleNamespace(predict=predict)
    assert {*mob.run(STAYS, method).predictions["reason"]} == {"So."}


@pytest.mark.parametrize(
    ("method", "expected_message"),
    [
        (SecondToLast, r"as in SecondToLast\(\)"),
        (17, "is no method"),
        ("habbit", "There is no method 'habbit'"),
        (SimpleNamespace(predict=lambda questions: None), "one answer for each"),
        (
            SimpleNamespace(predict=lambda questions: [[1]] * (len(questions) + 1)),
            "one answer for each",
        ),
        (SimpleNamespace(predict=lambda questions: [mob.Answer(-1, [])]), "in their order"),
    ],
)
def test_malformed_method_is_rejected(method, expected_message):
    with pytest.raises(mob.UserError, match=expected_message):
        mob.run(STAYS, method)


@pytest.mark.parametrize("answer", ["office", None, {"office": 3}, [object()]])
def test_malformed_answer_is_rejected(answer):
    with pytest.raises(mob.UserError, match="must give a list of places"):
        mob.run(STAYS, lambda question: answer)


@pytest.mark.parametrize("name", ["external.csv", "external.jsonl", "external.parquet"])
def test_external_file_scores_equal_run_scores(stays_csv, name):
    expected = mob.run(stays_csv, "frequency")
    table = expected.predictions[["sample_id", "prediction"]]
    writers = {
        ".csv": table.to_csv,
        ".parquet": table.to_parquet,
        ".jsonl": lambda path: table.to_json(path, orient="records", lines=True),
    }
    writers[Path(name).suffix](name)
    assert (
        json.loads(run_cli("evaluate", name, "--dataset", stays_csv, "--json"))
        == expected.result.scores()
    )
    assert "--dataset" in run_cli_expecting_error("evaluate", name)
    assert "no samples" in run_cli_expecting_error(
        "evaluate", name, "--dataset", stays_csv, "--split", "valid"
    )


@pytest.mark.parametrize(
    "csv_options", [{"sep": ";", "encoding": "cp1252"}, {"sep": "\t", "encoding": "utf-16"}]
)
def test_external_csv_accepts_spreadsheet_delimiters_and_encodings(csv_options):
    stays = STAYS.replace({"office": "café"})
    truths = mob.samples(stays).query("target").rename(columns={"location_id": "prediction"})
    truths[["sample_id", "prediction"]].to_csv("external.csv", index=False, **csv_options)
    assert mob.score("external.csv", stays).scores.loc["external", "acc@1"] == 1


def test_missing_prediction_counts_as_miss(stays_csv):
    assert run_cli("samples", "--dataset", stays_csv).startswith("sample_id,")
    truths = mob.samples(stays_csv).query("target").rename(columns={"location_id": "prediction"})
    scores = mob.score(truths.iloc[3:], stays_csv).scores.loc["predictions"]
    assert scores["acc@1"] == pytest.approx(1 - 3 / len(truths))


def test_unknown_option_is_rejected():
    with pytest.raises(mob.UserError, match="`topk`: there is no such option"):
        mob.run("demo", "frequency", topk=3)
