"""Assemble a user's description from their diary, and optionally from a language model."""

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.applications.describe.diary import Diary
from llm_mob_local.applications.describe.home_and_work import HomeAndWork
from llm_mob_local.applications.describe.sentences import (
    format_evidence,
    format_latest_stays,
    format_summary,
)
from llm_mob_local.console.text import format_count
from llm_mob_local.data.stays import Id
from llm_mob_local.llm.options import ModelOptions


class Finding(BaseModel, frozen=True):
    """A user's inferred home or workplace.

    Attributes:
        place: The place's ID, or None if the evidence is inconclusive.
        evidence: The day counts of that place and of the runner-up, as text.
    """

    place: Id | None
    evidence: str


class Description(BaseModel, frozen=True):
    """One user's stays and routine as text, as returned by `llm_mob_local.describe`.

    It is a pydantic model, so `model_dump()` converts it to a dict.

    Attributes:
        user_id: The user's ID as it is in the data.
        stays: One sentence for each of the latest stays, oldest first.
        summary: Sentences with statistics computed from all of the user's stays.
        model_summary: Unverified sentences by the language model, or None without a model.
        home: The inferred home.
        work: The inferred workplace.
        notes: Caveats about the data and the inference.

    Example:
        >>> import llm_mob_local as mob
        >>> description = mob.describe("demo", user=3, stays=5)
        >>> len(description.stays)
        5
        >>> home_id = description.home.place
    """

    user_id: Id
    stays: list[str]
    summary: list[str]
    model_summary: list[str] | None = None
    home: Finding
    work: Finding
    notes: list[str]

    def __repr__(self) -> str:
        return (
            f"<Description of user {self.user_id!r}: home {self.home.place!r}, "
            f"work {self.work.place!r}, {format_count(len(self.stays), 'stay')}>"
        )

    def _repr_html_(self) -> str:
        sections = {
            "user_id": [str(self.user_id)],
            "home": [str(self.home.place), self.home.evidence],
            "work": [str(self.work.place), self.work.evidence],
            "summary": self.summary,
            "model_summary": self.model_summary or [],
            "stays": self.stays,
            "notes": self.notes,
        }
        rows = [
            (name if index == 0 else "", line)
            for name, lines in sections.items()
            for index, line in enumerate(lines)
        ]
        return pd.DataFrame(rows).to_html(header=False, index=False, escape=True)


def describe_diary(diary: Diary, stay_count: int, model: ModelOptions | None) -> Description:
    """Describe the diary and its last `stay_count` stays. A `model` chooses home and work."""
    counts = HomeAndWork.from_diary(diary)
    home, work = counts.home.inferred_place, counts.work.inferred_place
    model_summary = None
    notes = list(diary.notes)
    if not diary.has_durations:
        notes.append("Check-ins do not show where time was spent: home and work are weak guesses.")
    if model:
        # This module imports PyTorch.
        from llm_mob_local.applications.describe.model_summary import generate_model_summary

        model_summary, home, work = generate_model_summary(model, diary, counts)
        notes.append("The model chose home and work. Nothing checks that its own words are true.")
        for role, choice, day_counts in ("home", home, counts.home), ("work", work, counts.work):
            inferred = day_counts.inferred_place
            if choice == inferred:
                continue
            result = "cannot tell" if inferred is None else f"gives {diary.format_place(inferred)}"
            notes.append(f"For {role}, counting alone {result}.")
    return Description(
        user_id=diary.user_id,
        stays=format_latest_stays(diary, stay_count),
        summary=list(format_summary(diary)),
        model_summary=model_summary,
        home=Finding(place=home, evidence=format_evidence(diary, counts.home, home)),
        work=Finding(place=work, evidence=format_evidence(diary, counts.work, work)),
        notes=notes,
    )
