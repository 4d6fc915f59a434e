"""A language model's summary of a diary, constrained to contain no numbers but place names."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from jinja2 import Environment

from llm_mob_local.applications.describe.diary import Diary
from llm_mob_local.applications.describe.home_and_work import HomeAndWork
from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import compute_shuffle_key
from llm_mob_local.llm.grammar import FreeText, Grammar, Slot
from llm_mob_local.llm.memory_plan import Workload
from llm_mob_local.llm.model import open_model
from llm_mob_local.llm.options import ModelOptions, ModelRequest
from llm_mob_local.llm.requests import (
    Completion,
    Engine,
    Group,
    Request,
    Sampling,
    get_common_prefix_length,
)
from llm_mob_local.methods.generate.answer import NO_REASON
from llm_mob_local.storage.files import BUNDLED_DIRECTORY

MAX_PLACES = 9  # with one digit per name, a truncated sentence cannot name another place
CANNOT_TELL = "cannot tell"

_PREFIXES = ("Overall, the person", "During the day, the person", "At night, the person")
_MAX_SENTENCE_TOKENS = 48
_NUMBER_WORD_PATTERN = re.compile(
    r"\b(once|twice|half|o'clock|noon|midnight|one (hour|minute|day|night|week|time|stay|visit)"
    r"|(two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|dozen|hundred|thousand)s?"
    r"|(twen|thir|four|for|fif|six|seven|eigh|nine)(teen|ty))\b",
    re.IGNORECASE,
)


class ModelSummary(NamedTuple):
    summary: list[str]
    home: Id | None
    work: Id | None


def generate_model_summary(
    options: ModelOptions, diary: Diary, counts: HomeAndWork
) -> ModelSummary:
    """Have the model write one sentence for each of `_PREFIXES`, and choose home and work."""
    places = _select_prompt_places(diary, counts)
    if not places:
        return ModelSummary([], None, None)
    names = list(places)
    model = open_model(ModelRequest(options, "generate"))
    tokenizer = model.tokenizer

    def build_group(question: str, prefixes: Sequence[str], grammar: Grammar) -> Group:
        text = tokenizer.format_chat(_render_prompt(diary, counts, places, question).strip())
        prompts = tokenizer.encode([text + prefix for prefix in prefixes])
        # The common prefix of the lexicographic extremes is common to all prompts.
        shared_length = get_common_prefix_length(min(prompts)[:-1], max(prompts))
        requests = [
            Request(key, tokens[shared_length:], grammar) for key, tokens in enumerate(prompts)
        ]
        return Group(prompts[0][:shared_length], requests)

    def build_choice_group(question: str, choices: Iterable[str]) -> Group:
        slot = Slot(f'{{"{question}": "', '"}')
        return build_group(question, [""], Grammar((*choices, CANNOT_TELL), (slot,), NO_REASON))

    def choose_place(engine: Engine, question: str, choices: Iterable[str]) -> str:
        (completion,) = _complete_group(engine, build_choice_group(question, choices))
        return str(json.loads(completion.text)[question])

    sentence_grammar = Grammar((), (), _build_sentence_constraint(len(places)))
    summary_group = build_group("summary", _PREFIXES, sentence_grammar)
    groups = [summary_group, build_choice_group("home", names), build_choice_group("work", names)]
    workload = Workload.from_groups(groups, tokenizer)
    with closing(model):
        engine = model.load_engine(model.plan_workload(workload))
        completions = _complete_group(engine, summary_group)
        home = choose_place(engine, "home", names)
        work = choose_place(engine, "work", (name for name in names if name != home))
    sentences = [
        re.sub(r"place \d", lambda match: diary.format_place(places[match[0]]), prefix + end.text)
        for prefix, end in zip(_PREFIXES, completions, strict=True)
        if _is_valid_sentence(end)
    ]
    return ModelSummary(sentences, places.get(home), places.get(work))


def _select_prompt_places(diary: Diary, counts: HomeAndWork) -> dict[str, Id]:
    """Return the top places keyed by prompt name, shuffled so that the order reveals no rank."""
    ranked = [*counts.home.candidates[:3], *counts.work.candidates[:3]]
    ranked.extend(diary.stays["place"].value_counts().index)
    selected = sorted(list(dict.fromkeys(ranked))[:MAX_PLACES], key=compute_shuffle_key)
    return {f"place {number}": place for number, place in enumerate(selected, start=1)}


def _render_prompt(diary: Diary, counts: HomeAndWork, places: dict[str, Id], question: str) -> str:
    place_variables = [
        {
            "name": name,
            "description": diary.descriptions.get(place),
            "share": (diary.stays["place"] == place).mean(),
            "hour": diary.find_modal_hour(place)[0],
            "nights": counts.home.get_day_count(place),
            "workdays": counts.work.get_day_count(place),
        }
        for name, place in places.items()
    ]
    source = (BUNDLED_DIRECTORY / "prompts" / "describe.jinja").read_text(encoding="utf-8")
    template = Environment(trim_blocks=True).from_string(source)
    return template.render(places=place_variables, question=question, timed=diary.has_durations)


def _build_sentence_constraint(place_count: int) -> FreeText:
    """Return a pattern for a sentence's continuation, which allows digits only in place names."""
    words = rf"( (place [1-{place_count}]|[A-Za-z]+(['-][a-z]+)?))+"
    return FreeText(rf" [a-z]+{words}(,{words})?", ending=".", max_tokens=_MAX_SENTENCE_TOKENS)


def _is_valid_sentence(completion: Completion) -> bool:
    """Return False if `completion` reached the token limit or spells out a number."""
    is_truncated = completion.generated_tokens >= _MAX_SENTENCE_TOKENS - 2
    return not is_truncated and not _NUMBER_WORD_PATTERN.search(completion.text)


def _complete_group(engine: Engine, group: Group) -> list[Completion]:
    """Return the completions in request order."""
    return sorted(engine.complete_requests([group], Sampling()))
