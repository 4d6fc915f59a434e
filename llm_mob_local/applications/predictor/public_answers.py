"""Remove other users' private places from a method's answers."""

from collections.abc import Iterator, Sequence
from itertools import islice

from llm_mob_local.applications.privacy import PlacePrivacy
from llm_mob_local.console.text import format_count
from llm_mob_local.data.questions import Question, get_shared_timeline
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import Answer, BaseMethod
from llm_mob_local.methods.habit.new_places import SHORTLIST_SIZE
from llm_mob_local.methods.reasons import explain_places

NO_PUBLIC_PLACE = "No place that is new to this user has enough visitors to be named."


def predict_public_places(
    method: BaseMethod, questions: Sequence[Question], privacy: PlacePrivacy
) -> Iterator[Answer]:
    """Yield answers that name only the user's own places and public ones.

    Private places are removed before the list is truncated to `top_k`, and the probabilities of the
    others are unchanged. So the weights and the calibration do not depend on `min_people`.
    """
    if method.candidates != "everyone":
        yield from method.predict(questions)
        return
    top_k = method.settings.top_k
    wide_method = method.clone_with_top_k(top_k + SHORTLIST_SIZE)
    questions_by_id = {question.id: question for question in questions}
    for answer in wide_method.predict(questions):
        question = questions_by_id[answer.question_id]
        allowed_indices = _find_allowed_indices(question, answer.places, privacy, method.new_only)
        indices = list(islice(allowed_indices, top_k))
        places = [answer.places[index] for index in indices]
        probabilities = answer.probabilities and [answer.probabilities[index] for index in indices]
        is_first_kept = places[:1] == answer.places[:1]
        reason = answer.reason if is_first_kept else _explain_top_place(question, places)
        yield Answer(question.id, places, reason, probabilities)


def _find_allowed_indices(
    question: Question, places: list[Id], privacy: PlacePrivacy, new_only: bool
) -> Iterator[int]:
    """Yield the indices of unvisited public places, and unless `new_only` of visited places."""
    visited = {stay.place for stay in get_shared_timeline([question])}
    for index, place in enumerate(places):
        is_excluded = new_only if place in visited else privacy.is_private(place)
        if not is_excluded:
            yield index


def _explain_top_place(question: Question, places: list[Id]) -> str:
    """Return a reason for `places[0]`, as the method's own reason names a private place."""
    if not places:
        return NO_PUBLIC_PLACE
    if places[0] in question.past.list_places():
        return explain_places([*question.past], question.time, places[:1])[0]
    stays = format_count(len(question.past), "stay")
    return f"Place {places[0]} had none of the {stays} seen, and enough visitors to be named."
