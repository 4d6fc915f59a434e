"""The shares of generated answers that are faulty, or that start with the prompt's first place."""

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from llm_mob_local.data.stays import Id

FAULTS = ("invalid_json", "repeated_place", "unlisted_place")


class GeneratedAnswer(Protocol):
    """The fields of `Prediction` that the shares are computed from."""

    @property
    def prediction(self) -> list[Id]: ...

    @property
    def unlisted(self) -> list[Id] | None: ...

    @property
    def first_shown(self) -> Id | None: ...


def compute_answer_shares(answers: Iterable[GeneratedAnswer]) -> dict[str, float]:
    """Return the fraction of `answers` with each of `FAULTS`, and `first_shown` if all record it.

    An answer that could not be parsed has an empty list, and counts only as `invalid_json`.
    """
    counts = Counter[str]()
    for answer in answers:
        places = answer.prediction
        counts["answers"] += 1
        counts["invalid_json"] += not places
        counts["repeated_place"] += len(set(places)) < len(places)
        counts["unlisted_place"] += bool(answer.unlisted)
        counts["first_shown"] += places[:1] == [answer.first_shown]
        counts["unrecorded"] += answer.first_shown is None
    if not counts["answers"]:
        return {}
    names = FAULTS if counts["unrecorded"] else (*FAULTS, "first_shown")
    return {name: counts[name] / counts["answers"] for name in names}
