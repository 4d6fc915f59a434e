"""`generate`: prompt the model with a question's stays, and decode the answer under a grammar."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Past, Question, group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.llm.grammar import Grammar
from llm_mob_local.llm.model import Model
from llm_mob_local.llm.options import ModelOptions, ModelRequest
from llm_mob_local.llm.requests import (
    Completion,
    Group,
    Request,
    Sampling,
    batch_by_size,
    encode_with_shared_prefix,
    get_common_prefix_length,
    group_by_prefix_length,
)
from llm_mob_local.llm.tokenizer import Encoder
from llm_mob_local.methods.base import Answer, BaseMethod
from llm_mob_local.methods.finetuning.options import ADAPTER_HELP
from llm_mob_local.methods.generate.answer import (
    ReasonFormat,
    build_answer_grammar,
    build_grammar_after_reason,
    build_reason_grammar,
    build_unconstrained_grammar,
    describe_grammar,
    parse_answer,
    rename_places,
)
from llm_mob_local.methods.generate.decoding_settings import DecodingSettings
from llm_mob_local.methods.language_model import LanguageModel
from llm_mob_local.options import option
from llm_mob_local.storage.files import compute_sha256

if TYPE_CHECKING:
    from llm_mob_local.methods.generate.prompt import Template

_STAGE_BATCHES = 2  # engine batches per stage, which bounds the work that an interruption loses


class GenerateSettings(ModelOptions, DecodingSettings, frozen=True):
    """The options of the model, the prompt and decoding."""

    adapter: Path | None = option(None, ADAPTER_HELP, "DIRECTORY")


class Generate(BaseMethod):
    name = "generate"
    summary = "A language model reads the user's stays, and writes a list of places."
    Settings = GenerateSettings
    answer_version = 2
    generative = True
    language_model: LanguageModel

    def __init__(
        self, settings: GenerateSettings, template_type: type[Template] | None = None
    ) -> None:
        from llm_mob_local.methods.generate.adapter import AdapterSelection
        from llm_mob_local.methods.generate.prompt import EVIDENCE, Template

        self._adapter = AdapterSelection(settings.adapter)
        settings = self._adapter.apply_defaults(settings)
        super().__init__(settings)
        self.chat_options = settings.load_chat_options()
        self.has_valid_answers = settings.decoding == "constrained"
        self.template = (template_type or Template)(settings)
        request = ModelRequest.from_options(settings, "generate", self._adapter.directory)
        self.language_model = LanguageModel(request, self.template.source)
        self.label = Path(settings.model).resolve().name
        if settings.template == EVIDENCE:
            self.label += "-evidence"
        if settings.adapter:
            self.label += "-tuned"
            self.next_stay_only = True
        if settings.thinking_tokens:
            self.label += "-thinking"
        if not self.has_valid_answers:
            self.label += "-unconstrained"

    @property
    def model(self) -> Model:
        return self.language_model.model

    def compute_hashes(self) -> dict[str, str]:
        source = self.template.source + describe_grammar() + self.chat_options.system_prompt
        prompt = compute_sha256(source.encode())
        hashes = super().compute_hashes() | {"prompt": prompt}
        return hashes | self.template.compute_hashes() | self._adapter.compute_hashes()

    def check_inputs(self, examples: Examples, question: Question) -> list[str]:
        notes = self.template.check_inputs(examples, question)
        return notes + self._adapter.check_inputs(self.language_model, examples)

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        self.template.fit(examples)

    def render_prompt(self, examples: Examples, question: Question) -> str:
        self.fit(examples)
        text = self.template.render(question).text
        if "model" in self.settings.model_fields_set:
            return self.model.tokenizer.format_chat(text, self.chat_options)
        system_prompt = self.chat_options.system_prompt
        return f"{system_prompt}\n\n{text}" if system_prompt else text

    def build_requests(
        self, questions: Sequence[Question], tokenizer: Encoder, short_reasons: bool = True
    ) -> list[Group]:
        """Return the tokenized requests, grouped by their prefix of instructions and history.

        The prefix length affects floating-point rounding, so it must not depend on other questions.
        It is the common prefix of two dummy prompts with the same history but different contexts.
        """
        groups = []
        reason_format = ReasonFormat(short_reasons, self.settings.reason_tokens)
        for user_questions in group_by_key(questions, _get_prefix_key).values():
            prompts = [
                *map(self.template.render_dummy, _make_dummy_questions(user_questions[0])),
                *map(self.template.render, user_questions),
            ]
            chats = [tokenizer.format_chat(prompt.text, self.chat_options) for prompt in prompts]
            first_dummy, second_dummy, *tokens = encode_with_shared_prefix(tokenizer, chats)
            requests = [
                Request(question.id, text, self._build_grammar(prompt.places, reason_format))
                for question, text, prompt in zip(user_questions, tokens, prompts[2:], strict=True)
            ]
            groups += group_by_prefix_length(
                first_dummy[: get_common_prefix_length(first_dummy, second_dummy)], requests
            )
        return groups

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        from llm_mob_local.llm.memory_plan import Workload

        settings, tokenizer = self.settings, self.model.tokenizer
        self.template.cache_candidates(questions)
        # Plan for one question first, to fail early if the context or the memory is too small.
        short_reasons = self.model.record.short_reasons
        groups = self.build_requests(questions[:1], tokenizer, short_reasons)
        self.model.plan_workload(Workload.from_groups(groups, tokenizer, settings.thinking_tokens))
        groups = self.build_requests(questions, tokenizer, short_reasons)
        faster_options = {
            "--template evidence": not settings.template,
            "--top-k 1": settings.top_k > 1,
        }
        engine = self.language_model.load_engine(
            Workload.from_groups(groups, tokenizer, settings.thinking_tokens),
            self.usage,
            [flag for flag in faster_options if faster_options[flag]],
        )
        sampling = Sampling(settings.temperature, settings.seed)
        questions_by_id = {question.id: question for question in questions}
        if settings.thinking_tokens or self._has_reason_stage:
            return self._predict_in_stages(groups, sampling, questions_by_id)
        return self._build_answers(engine.complete_requests(groups, sampling), questions_by_id)

    @property
    def _has_reason_stage(self) -> bool:
        return bool(self.settings.reason_first) and self.has_valid_answers

    def _build_grammar(self, places: Sequence[int], reason_format: ReasonFormat) -> Grammar:
        settings = self.settings
        if self.has_valid_answers:
            return build_answer_grammar(places, settings.top_k, settings.reason, reason_format)
        return build_unconstrained_grammar(settings.top_k, settings.reason_tokens)

    def _predict_in_stages(
        self, groups: list[Group], sampling: Sampling, questions: dict[int, Question]
    ) -> Iterator[Answer]:
        """For each batch, generate any thoughts, then any leading reasons, then the answers."""
        from llm_mob_local.llm.stages import append_thoughts, complete_groups

        thinking_tokens = self.settings.thinking_tokens
        batch_size = _STAGE_BATCHES * (self.usage.batch_size or 1)
        for batch in batch_by_size(groups, batch_size, lambda group: len(group.requests)):
            thoughts: dict[int, Completion] = {}
            if thinking_tokens:
                batch, thoughts = append_thoughts(self.model, batch, thinking_tokens, sampling)
            for thought in thoughts.values():
                self.usage.tokens.update(
                    prompt=thought.prompt_tokens,
                    cached=thought.cached_tokens,
                    written=thought.generated_tokens,
                )
            if self._has_reason_stage:
                completions = self._complete_reason_first(batch, sampling)
            else:
                completions = complete_groups(self.model, batch, sampling)
            for answer in self._build_answers(completions, questions):
                thinking = thoughts[answer.question_id].text if thinking_tokens else None
                yield answer._replace(thinking=thinking)

    def _complete_reason_first(
        self, groups: list[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        """Generate the reason in one request, then the list in a second that includes it."""
        from llm_mob_local.llm.stages import complete_groups, map_requests

        model, top_k = self.model, self.settings.top_k
        reason_format = ReasonFormat(model.record.short_reasons, self.settings.reason_tokens)
        opening = model.tokenizer.encode_continuation(reason_format.opening)
        reason_grammar = build_reason_grammar(reason_format)

        def build_reason_request(request: Request) -> Request:
            return Request(request.key, [*request.suffix, *opening], reason_grammar)

        def build_list_request(request: Request) -> Request:
            places = [*map(int, request.grammar.choices)]
            written_text = reason_format.opening + reasons[request.key]
            return request._replace(grammar=build_grammar_after_reason(written_text, places, top_k))

        reasons = {}
        for reason in complete_groups(model, map_requests(groups, build_reason_request), sampling):
            reasons[reason.key] = reason.text
            self.usage.tokens.update(prompt=reason.prompt_tokens, cached=reason.cached_tokens)
        list_sampling = replace(sampling, seed=~sampling.seed)  # an independent seed
        return complete_groups(model, map_requests(groups, build_list_request), list_sampling)

    def _build_answers(
        self, completions: Iterable[Completion], questions: dict[int, Question]
    ) -> Iterator[Answer]:
        """Parse `completions`, and convert the prompt's aliases back to place IDs."""
        for completion in completions:
            self.usage.tokens.update(
                prompt=completion.prompt_tokens,
                cached=completion.cached_tokens,
                written=completion.generated_tokens,
            )
            question = questions[completion.key]
            places = {alias: place for place, alias in self.template.get_aliases(question).items()}
            quoted = {alias: f'"{place}"' for alias, place in places.items() if alias != place}
            aliases, reason = parse_answer(completion.text)
            ranking = _resolve_aliases(aliases[: self.settings.top_k], places)
            prompt = self.template.render(question)
            shown = [places[alias] for alias in prompt.places]
            yield Answer(
                completion.key,
                ranking,
                rename_places(reason, quoted),
                text=completion.text.strip(),
                candidates=shown if self.settings.candidates else None,
                first_shown=places[prompt.first_place],
                unlisted=[place for place in ranking if place not in shown] or None,
            )


def _resolve_aliases(aliases: list[int], places: dict[int, Id]) -> list[Id]:
    """Keep a number that is no alias as a place ID, if the prompt shows IDs unchanged.

    Otherwise it stands for no place, and gets a name that cannot match the true one by accident.
    """
    shows_ids = all(alias == place for alias, place in places.items())
    return [places.get(alias, alias if shows_ids else f"<unlisted {alias}>") for alias in aliases]


def _get_prefix_key(question: Question) -> Hashable:
    past = question.past
    return question.user_id, tuple(past.history), bool(past.context), question.time is None


def _make_dummy_questions(question: Question) -> Iterator[Question]:
    history, context, time = question.past.history, question.past.context, question.time
    for number, minute in enumerate((60, 600)):  # 01:00 and 10:00 differ from the first digit
        time_fields: dict[str, Any] = {"minute": minute, "weekday": number}
        stays = [*history, *(stay._replace(place=number, **time_fields) for stay in context)]
        past = Past(stays, range(len(history)), range(len(history), len(stays)))
        yield replace(question, past=past, time=time and time._replace(**time_fields))
