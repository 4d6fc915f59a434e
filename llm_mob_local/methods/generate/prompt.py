"""Render a Jinja prompt template with a question's stays, in the paper's notation."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Past, Question
from llm_mob_local.data.stays import WEEKDAYS, Id, StartTime, Stay, format_12_hour_time
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.methods.generate.candidates import Candidate, CandidateSelector, replace_nan
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.methods.tallies import compute_gap_minutes, compute_tallies
from llm_mob_local.storage.files import BUNDLED_DIRECTORY

EVIDENCE = Path("evidence")  # the name of a bundled template
WORKED_EXAMPLES = 8

_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_USAGE = (
    "A template is Jinja text that writes {{ history }}, {{ context }}, or the places of "
    "history_stays, context_stays, tallies or candidates. It may also use target, target_stay, "
    "user_id, k, durations, descriptions, examples, guidance, reason and reason_first."
)
_CANDIDATES_NOTE = (
    "The prompt's candidates were selected by habit, which was trained on mobility data and could "
    "see stays outside the prompt's window."
)
_DELIMITED_PLACE = re.compile(r"\0(\d+)\0")  # importing removes NUL from users' text


class _DelimitedPlace(int):
    """An alias rendered between NUL characters, which distinguish it from other numbers."""

    def __repr__(self) -> str:
        return f"\0{int(self)}\0"


class Prompt(NamedTuple):
    text: str
    places: list[int]
    """The aliases in `text`. An answer may name only these."""
    first_place: int
    """The one of `places` that `text` shows first."""


class Template:
    default_file = "next_place.jinja"

    def __init__(self, settings: PromptSettings) -> None:
        self.settings = settings
        if isinstance(settings.template, str):
            self._name, self.source = "text", settings.template
        else:
            path = _resolve_path(settings.template, self.default_file)
            self._name, self.source = str(path), _read_source(path)
        try:
            self._template = _JINJA.from_string(self.source)
        except TemplateSyntaxError as error:
            raise self._build_error(f"line {error.lineno}: {summarize_error(error)}") from error
        self._variable_names = meta.find_undeclared_variables(_JINJA.parse(self.source))
        if not settings.guidance:
            self._require_variable("guidance", "--no-guidance")

        self._examples: list[dict[str, object]] = []
        self._candidates: dict[Question, list[Candidate]] = {}
        self._selector: CandidateSelector | None = None
        if settings.candidates:
            self._require_variable("candidates", "--candidates")
            self._selector = CandidateSelector(settings.candidates, settings.seed)

    def compute_hashes(self) -> dict[str, str]:
        """Hash what determines the prompts, except `source`, the settings and the data."""
        return {"candidates": self._selector.compute_hash()} if self._selector else {}

    def check_inputs(self, examples: Examples, question: Question) -> list[str]:
        """Raise `UserError` if `question` cannot be rendered. Return the scores' notes."""
        self._draw_worked_examples(examples)
        self.render_dummy(question)
        return [_CANDIDATES_NOTE] if self._selector else []

    def fit(self, examples: Examples) -> None:
        """Draw the worked examples and fit the selector of candidates, if they are used."""
        self._draw_worked_examples(examples)
        self._candidates = {}
        if self._selector:
            self._selector.fit(examples)

    def cache_candidates(self, questions: Sequence[Question]) -> None:
        """Select the candidates of `questions` in one batch, which is faster than one by one."""
        if self._selector:
            self._candidates = self._selector.select_candidates(questions)

    def render(self, question: Question) -> Prompt:
        return self._render(question, self._get_candidates(question))

    def render_dummy(self, question: Question) -> Prompt:
        """Render with placeholders for the candidates, for a prompt that no model will read."""
        placeholders = self._selector.make_placeholders(question) if self._selector else []
        return self._render(question, placeholders)

    def get_aliases(self, question: Question) -> dict[Id, int]:
        """Return the alias of each place of the question's past and of its candidates."""
        return assign_aliases(question.past, self._get_candidates(question))

    def _get_candidates(self, question: Question) -> list[Candidate]:
        if not self._selector:
            return []
        if question in self._candidates:
            return self._candidates[question]
        return self._selector.select_candidates([question])[question]

    def _draw_worked_examples(self, examples: Examples) -> None:
        if "examples" not in self._variable_names:
            return
        self._examples = []
        for question, stay in examples.sample_few_shot_examples(
            WORKED_EXAMPLES, self.settings.seed
        ):
            aliases = assign_aliases(question.past)
            texts = _build_text_variables(_apply_aliases(question, aliases))
            self._examples.append(texts | {"place": aliases[stay.place]})

    def _render(self, question: Question, candidates: list[Candidate]) -> Prompt:
        aliases = assign_aliases(question.past, candidates)
        question = _apply_aliases(question, aliases)
        past, last_stay = question.past, question.past[-1]
        texts = _build_text_variables(question)
        try:
            text = self._template.render(
                **texts,
                candidates=[
                    replace(candidate, place=_DelimitedPlace(aliases[candidate.place]))
                    for candidate in candidates
                ],
                examples=self._examples,
                user_id=question.user_id,
                k=self.settings.top_k,
                durations=last_stay.duration is not None,
                descriptions=last_stay.description is not None,
                guidance=self.settings.guidance,
                reason=self.settings.reason,
                reason_first=self.settings.reason_first,
                **self._build_data_variables(question),
            ).strip()
        except Exception as error:  # a template's expressions can raise anything
            raise self._build_error(summarize_error(error)) from error

        lists = (texts["history"], past.history), (texts["context"], past.context)
        shown = {
            int(stay.place) for list_text, stays in lists if list_text in text for stay in stays
        }
        shown |= {*map(int, _DELIMITED_PLACE.findall(text))} & {*aliases.values()}
        if not shown:
            cause = f"it shows no stays for sample {question.id}"
            if "candidates" in self._variable_names and not self._selector:
                cause += ", and `candidates` is empty without --candidates"
            raise self._build_error(cause)
        offsets = {match.start(): int(match[1]) for match in _DELIMITED_PLACE.finditer(text)}
        offsets |= {text.find(source): int(stays[0].place) for source, stays in lists if stays}
        first_offset = min(key for key, place in offsets.items() if key >= 0 and place in shown)
        return Prompt(text.replace("\0", ""), sorted(shown), offsets[first_offset])

    def _build_data_variables(self, question: Question) -> dict[str, object]:
        """Return the structured variables that the template reads. The others are not computed."""
        past, time = question.past, question.time
        builders: dict[str, Callable[[], object]] = {
            "history_stays": lambda: [*map(_build_stay_fields, past.history)],
            "context_stays": lambda: [*map(_build_stay_fields, past.context)],
            "target_stay": lambda: (
                _build_time_fields(time) | {"gap": compute_gap_minutes(past[-1], time)}
                if time
                else None
            ),
            "tallies": lambda: [
                replace(t, place=_DelimitedPlace(t.place)) for t in compute_tallies(question)
            ],
        }
        return {name: build() for name, build in builders.items() if name in self._variable_names}

    def _require_variable(self, name: str, flag: str) -> None:
        if name not in self._variable_names:
            raise self._build_error(f"it never reads `{name}`, so {flag} would change nothing")

    def _build_error(self, cause: str) -> UserError:
        return UserError(f"Cannot use the template {self._name} ({cause}). {_USAGE}")


def _resolve_path(template: Path | None, default_file: str) -> Path:
    if template is None:
        return BUNDLED_DIRECTORY / "prompts" / default_file
    if template == EVIDENCE and not template.is_file():
        return BUNDLED_DIRECTORY / "prompts" / "evidence.jinja"
    return template


def _read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(
            f"Cannot read the template {path} ({error.strerror}). Check --template."
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(f"The template {path} is not UTF-8. Save it as UTF-8.") from error


def _apply_aliases(question: Question, aliases: dict[Id, int]) -> Question:
    history_length = len(question.past.history)
    if all(place == alias for place, alias in aliases.items()):
        return question
    stays = [stay._replace(place=aliases[stay.place]) for stay in question.past]
    return replace(
        question, past=Past(stays, range(history_length), range(history_length, len(stays)))
    )


def _build_text_variables(question: Question) -> dict[str, Any]:
    past, time = question.past, question.time
    return {
        "history": format_stays(tuple(past.history)),
        "context": format_stays(tuple(past.context)),
        "target": format_target(time, past[-1].duration is not None) if time else "",
    }


def _build_time_fields(stay: Stay | StartTime) -> dict[str, object]:
    time_fields = {"time": format_12_hour_time(stay.minute), "minute": stay.minute, "day": stay.day}
    return time_fields | {"weekday": WEEKDAYS[stay.weekday]}


def _build_stay_fields(stay: Stay) -> dict[str, object]:
    place_fields = {"place": _DelimitedPlace(stay.place), "description": stay.description}
    position = {"latitude": replace_nan(stay.latitude), "longitude": replace_nan(stay.longitude)}
    return _build_time_fields(stay) | place_fields | {"duration": stay.duration} | position


@lru_cache(maxsize=4)  # a user's questions follow each other, and share their history
def format_stays(stays: tuple[Stay, ...]) -> str:
    """Return `[('08:45 PM', 'Monday', 400, 10), ...]`, or an empty string for no stays."""

    def get_fields(stay: Stay) -> tuple[object, ...]:
        optional_fields = (stay.duration, stay.place, stay.description or None)
        return *_format_time_and_weekday(stay.time), *(
            field for field in optional_fields if field is not None
        )

    return repr([*map(get_fields, stays)]) if stays else ""


def format_target(time: StartTime, durations: bool) -> str:
    """Return `('12:36 AM', 'Friday', None, '<next_place_id>')`. The None needs `durations`."""
    unknown = (None, "<next_place_id>") if durations else ("<next_place_id>",)
    return repr((*_format_time_and_weekday(time), *unknown))


def assign_aliases(stays: Iterable[Stay], candidates: Iterable[Candidate] = ()) -> dict[Id, int]:
    """Map IDs to themselves if all are integers below 100,000, or else to 1, 2… by first visit.

    `candidates` never change the aliases of `stays`, which a user's prompts share. One that cannot
    keep its ID gets the next unused number, in the order of `candidates`.
    """
    places = dict.fromkeys(stay.place for stay in stays)
    other_places = [candidate.place for candidate in candidates if candidate.place not in places]
    aliases: dict[Id, int] = {}
    if all(map(_is_short_integer, places)):
        short_ids = [*places, *filter(_is_short_integer, other_places)]
        aliases = {place: int(place) for place in short_ids}
    unassigned = [place for place in [*places, *other_places] if place not in aliases]
    first_alias = max(aliases.values(), default=0) + 1
    return aliases | {place: alias for alias, place in enumerate(unassigned, start=first_alias)}


def _is_short_integer(place: Id) -> bool:
    return isinstance(place, int) and 0 <= place < 100_000


def _format_time_and_weekday(time: StartTime) -> tuple[str, str]:
    return format_12_hour_time(time.minute), WEEKDAYS[time.weekday]
