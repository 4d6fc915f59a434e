"""A correct place ID gets the same score in any type or format."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.stay_files import make_commuters

import llm_mob_local as mob
from llm_mob_local.methods.place_ids import PlaceIdConverter

ID_FORMATS = [int, str, float, np.float32, np.str_, "{}.0".format, " {} ".format, "{:04}".format]
PLACE_NUMBERS = {"office": 17, "market": 3, "home-0": 100, "home-1": 0}
STAY_TABLE = make_commuters(user_count=2).assign(
    place=lambda table: table["place"].map(PLACE_NUMBERS)
)


@pytest.fixture(scope="module", params=[int, str, "{:03}".format])
def stays(request):
    return mob.load(STAY_TABLE.assign(place=STAY_TABLE["place"].map(request.param)))


@pytest.fixture(scope="module")
def truths(stays):
    targets = mob.samples(stays).query("target")
    return dict(zip(targets["sample_id"], map(int, targets["location_id"]), strict=True))


@given(st.sets(st.integers(0, 10**6), min_size=1), *[st.sampled_from(ID_FORMATS)] * 2)
@example({10**6}, str, np.float32)
def test_any_id_format_converts_to_the_dataset_format(numbers, dataset_format, input_format):
    place_ids = PlaceIdConverter(map(dataset_format, numbers))
    assert [place_ids.convert_id(input_format(n)) for n in numbers] == [
        *map(dataset_format, numbers)
    ]


def test_ids_that_differ_in_leading_zeros_stay_distinct():
    converted = map(PlaceIdConverter(["01", "1", "02", "002"]).convert_id, ["01", 1, "1.0", 2, "x"])
    assert [*converted] == ["01", "1", "1", 2, "x"]


@pytest.mark.parametrize("format_id", [int, str, float])
def test_custom_method_is_scored_in_any_id_format(stays, truths, format_id):
    def predict_places(question):
        return [format_id(999), 999, format_id(truths[question.id])]

    def predict_probabilities(question):
        return {999: 0.4, format_id(truths[question.id]): 0.3, f"{truths[question.id]}.0": 0.3}

    assert mob.run(stays, predict_probabilities).result.scores()["acc@1"] == 1
    assert mob.run(stays, predict_places).result.scores()["acc@5"] == 1


def test_predictor_converts_ids_added_by_update():
    predictor = mob.predictor(STAY_TABLE, lambda question: [str(question.past[-1].place)])
    assert predictor.predict("000")["prediction"][0] == [100]
    predictor.update(STAY_TABLE.head(1).assign(place=55, time=pd.Timestamp("2024-03-12 09:00")))
    assert predictor.predict("000")["prediction"][0] == [55]


@pytest.mark.parametrize(
    "make_cell",
    [
        float,
        lambda place: [str(place), "999"],
        lambda place: np.array([place, 999.0]),
        *(
            template.format
            for template in [
                "{}.0",
                "['{}', '999']",
                "({}, 999)",
                "[np.int64({}), np.int64(999)]",
                "[ {}. 999.]",
                "tensor([{}, 999], device='cuda:0')",
            ]
        ),
    ],
)
def test_external_predictions_are_scored_in_any_id_format(stays, truths, make_cell):
    table = pd.DataFrame({"sample_id": [*truths], "prediction": [*map(make_cell, truths.values())]})
    assert mob.score(table, stays).result.scores()["acc@1"] == 1


def test_entirely_unknown_place_ids_are_reported(stays, truths, caplog):
    with pytest.raises(mob.UserError, match=r"names no place of .* it has POI_1"):
        mob.score(pd.DataFrame({"sample_id": [*truths], "prediction": "POI_1"}), stays)
    mob.run(stays, lambda question: ["POI_1"])
    assert "named no place of the data" in caplog.text
