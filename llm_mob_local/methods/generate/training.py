"""The training task of `generate`: answer one user's prompts, packed in a token tree."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from json import dumps
from random import Random
from typing import NamedTuple

from llm_mob_local.data.examples import Example, Examples
from llm_mob_local.data.questions import Question, group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.lora import LoraModel
from llm_mob_local.llm.token_tree import TokenTree
from llm_mob_local.methods.finetuning.trainer import StepResult, TrainingStep
from llm_mob_local.methods.generate.answer import build_answer_grammar
from llm_mob_local.methods.generate.prompt import Template, assign_aliases
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.methods.generate.teacher import Teacher
from llm_mob_local.methods.generate.training_samples import (
    ExampleSampler,
    build_listed_examples,
    build_reason,
)

TRUE_PLACE_SHARE = 0.2  # of the first pick's label. The rest is the teacher's distribution.
LISTED_STAY_WEIGHT = 0.3  # the weights are relative to that of an answer's first pick
TEXT_TOKEN_WEIGHT = 0.1
MIN_BRANCH_SHARE = 0.15  # of a label: less likely digits are not worth their tokens
MIN_STAYS_BEFORE_LISTED_STAY = 4
# An abridged step has no instructions, a short history and one context, and costs a third as much.
FINAL_FULL_STEP_RATE = 0.4  # the probability of a full step rises linearly from 0 to this
ABRIDGED_HISTORY_FRACTIONS = 0.2, 0.5
CONTEXTS_PER_FULL_STEP = 2
VALIDATION_USER_COUNT = 4
VALIDATION_EXAMPLES_PER_USER = 8
_MEMORY_MARGIN = 1.5  # over the largest tree that is measured before training

_LISTED_STAY = re.compile(r"\('\d\d:\d\d [AP]M', '\w+',(?: \d+,)?( \d+)(\)[,\]]|,)")
"""A stay in the paper's notation. The groups are its place, and the punctuation after that."""


class _Sample(NamedTuple):
    example: Example
    chat: str
    aliases: dict[Id, int]
    """The alias of each place that the prompt shows."""


class GenerateTask:
    """A `TrainingTask` on one data set."""

    validation_count = 1  # a prompt is long, and a few samples cannot choose among checkpoints

    def __init__(
        self, examples: Examples, checkpoint: Checkpoint, settings: PromptSettings
    ) -> None:
        self._examples = examples
        self._checkpoint = checkpoint
        self._tokenizer = checkpoint.tokenizer
        self._settings = settings
        self._template = Template(settings)
        self._template.fit(examples)
        self._sampler = ExampleSampler(examples)
        self._validation = _select_validation_users(examples.build_held_out_examples())
        rng = Random(settings.seed)
        trials = [self._sampler.sample_examples(rng, CONTEXTS_PER_FULL_STEP) for _ in range(8)]
        texts = [self._template.render(question).text for question, _ in chain(*trials)]
        shared_text = os.path.commonprefix(texts)  # noqa: RUF071 (they are not paths)
        self._instructions = shared_text[: shared_text.rfind("\n") + 1]
        trees = [self._pack_prompts(group)[0] for group in (*trials, *self._validation)]
        self.max_tokens = int(_MEMORY_MARGIN * max(len(tree.tokens) for tree in trees))
        # A validation user costs about half as much as a step.
        stays_per_step = settings.history + 2 * len(trials[0])
        self.reserved_stay_count = stays_per_step * (1 + len(self._validation) / 2)

    def prepare_training(self, first_step: int) -> None:
        self._teacher = Teacher(self._examples, self._settings.seed)

    def train_step(self, model: LoraModel, step: TrainingStep) -> StepResult:
        rng = step.rng
        is_abridged = rng.random() >= FINAL_FULL_STEP_RATE * step.spent_fraction
        tree, stay_count = self.build_tree(self.sample_examples(rng, is_abridged), rng, is_abridged)
        return StepResult(model.train_tree(tree, step.learning_rate), stay_count)

    def sample_examples(self, rng: Random, is_abridged: bool) -> list[Example]:
        if is_abridged:
            return self._sampler.sample_examples(rng, 1, rng.uniform(*ABRIDGED_HISTORY_FRACTIONS))
        return self._sampler.sample_examples(rng, CONTEXTS_PER_FULL_STEP)

    def build_tree(
        self, examples: Sequence[Example], rng: Random, is_abridged: bool = False
    ) -> tuple[TokenTree, int]:
        """Return the labelled tree of one user's `examples`, and the count of labelled stays."""
        tree, samples, nodes = self._pack_prompts(examples, is_abridged)
        weight = 1 / len(samples)
        teacher = self._teacher.predict_probabilities([question for question, _ in examples])
        # The fixed text and the reason are easy to learn, so one answer per step is enough.
        full_answer_index = rng.randrange(len(samples))
        for index, (sample, node) in enumerate(zip(samples, nodes, strict=True)):
            question, stay = sample.example
            scores = _normalize({place: teacher[question][place] for place in sample.aliases})
            if stay.place in scores:
                scores[stay.place] += TRUE_PLACE_SHARE / (1 - TRUE_PLACE_SHARE)
            ranking = self._label_list(tree, node, sample, scores, weight)
            if index == full_answer_index:
                tokens = self._encode_answer(sample, ranking)
                tree.add_text_labels(node, tokens, TEXT_TOKEN_WEIGHT * weight)
        listed_count = self._label_listed_stays(tree, samples, LISTED_STAY_WEIGHT * weight)
        return tree, len(samples) + listed_count

    def validate_model(self, model: LoraModel) -> tuple[float, float]:
        """Score the first pick. The loss covers the samples whose prompt shows the true place."""
        loss, shown_count, hit_count = 0.0, 0, 0
        for examples in self._validation:
            tree, samples, nodes = self._pack_prompts(examples)
            label_ranges = []
            for sample, node in zip(samples, nodes, strict=True):
                if (true_place := sample.example.stay.place) in sample.aliases:
                    choices = self._tokenize_slots(sample)[0]
                    start = len(tree.labels)
                    weights = {choices[place]: float(place == true_place) for place in choices}
                    tree.add_choice_labels(node, weights)
                    label_ranges.append(range(start, len(tree.labels)))
            rows = model.score_tree(tree)
            true_scores = [
                row[label.weights.index(1)] for row, label in zip(rows, tree.labels, strict=True)
            ]
            loss -= sum(true_scores)
            shown_count += len(label_ranges)
            for indices in label_ranges:  # greedy decoding must take the true branch at each fork
                hit_count += all(true_scores[index] == max(rows[index]) for index in indices)
        return loss / max(1, shown_count), hit_count / sum(map(len, self._validation))

    def _pack_prompts(
        self, examples: Sequence[Example], is_abridged: bool = False
    ) -> tuple[TokenTree, list[_Sample], list[int]]:
        """Return a tree of the prompts, their samples, and each prompt's last node."""
        samples = []
        for example in examples:
            prompt = self._template.render(example.question)
            aliases = assign_aliases(example.question.past)
            shown = {place: alias for place, alias in aliases.items() if alias in prompt.places}
            text = prompt.text.removeprefix(self._instructions) if is_abridged else prompt.text
            samples.append(_Sample(example, self._tokenizer.format_chat(text), shown))
        prompts = self._tokenizer.encode([sample.chat for sample in samples])
        if (length := max(map(len, prompts))) >= self._checkpoint.context_length:
            raise UserError(
                f"A prompt has {length:,} tokens, and the model's context has "
                f"{self._checkpoint.context_length:,}. Lower --history, or shorten --template."
            )
        tree = TokenTree()
        return tree, samples, [tree.add_tokens(prompt) for prompt in prompts]

    def _tokenize_slots(self, sample: _Sample) -> list[dict[Id, tuple[int, ...]]]:
        """For each pick of the answer, return each place's tokens as the grammar has them."""
        aliases, settings = sample.aliases, self._settings
        grammar = build_answer_grammar([*aliases.values()], settings.top_k, settings.reason)
        tokens = grammar.tokenize_choices(self._tokenizer)
        return [
            {place: tokens[slot][str(alias)] for place, alias in aliases.items()}
            for slot in grammar.slots
        ]

    def _label_list(
        self, tree: TokenTree, node: int, sample: _Sample, scores: Mapping[Id, float], weight: float
    ) -> list[Id]:
        """Label each pick with the `scores` of the places that are left, and return the list."""
        slots = self._tokenize_slots(sample)
        ranking = sorted(scores, key=scores.__getitem__, reverse=True)
        for index, choices in enumerate(slots):
            if index:
                node = tree.add_tokens(slots[index - 1][ranking[index - 1]], node)
            weights = {choices[place]: scores[place] for place in ranking[index:]}
            pick_weight = weight / (index + 1) ** 2
            tree.add_choice_labels(node, _normalize(weights, pick_weight), MIN_BRANCH_SHARE)
        return ranking[: len(slots)]

    def _encode_answer(self, sample: _Sample, ranking: Sequence[Id]) -> list[int]:
        answer: dict[str, object] = {"prediction": [sample.aliases[place] for place in ranking]}
        if self._settings.reason:
            answer["reason"] = build_reason(sample.example.question, ranking[0])
        end_token = self._tokenizer.hf_tokenizer.eos_token_id
        tokens = [*self._tokenizer.encode_continuation(dumps(answer))]
        return tokens if end_token is None else [*tokens, end_token]

    def _label_listed_stays(
        self, tree: TokenTree, samples: Sequence[_Sample], weight: float
    ) -> int:
        """Label the place of each stay that the prompts list, and return their count.

        The tree already has these tokens, so each is a further example at almost no cost.
        """
        listed: dict[str, tuple[Question, _Sample, str]] = {}  # by the text before the place
        for sample in samples:
            question = sample.example.question
            matches = [*_LISTED_STAY.finditer(sample.chat)][-len(question.past) :]
            expected = [sample.aliases.get(stay.place) for stay in question.past]
            if [int(match[1]) for match in matches] != expected:
                continue  # the template has another notation
            pairs = [*zip(matches[1:], build_listed_examples(question), strict=True)]
            for match, example in pairs[MIN_STAYS_BEFORE_LISTED_STAY - 1 :]:
                listed[sample.chat[: match.start(1)]] = example.question, sample, match[2]
        if not listed:
            return 0
        teacher = self._teacher.predict_probabilities([entry[0] for entry in listed.values()])
        prefixes = self._tokenizer.encode([*listed])
        encode = self._tokenizer.encode_continuation
        for prefix, (question, sample, ending) in zip(prefixes, listed.values(), strict=True):
            weights = {
                encode(f" {sample.aliases[place]}{ending}"): weight * probability
                for place, probability in teacher[question].items()
            }
            tree.add_choice_labels(tree.add_tokens(prefix), weights, 2 * MIN_BRANCH_SHARE)
        return len(listed)


def _normalize[Key](weights: Mapping[Key, float], total: float = 1.0) -> dict[Key, float]:
    scale = total / (sum(weights.values()) or 1)
    return {key: scale * weight for key, weight in weights.items()}


def _select_validation_users(held_out: list[Example]) -> list[list[Example]]:
    users = group_by_key(held_out, lambda example: example.question.user_id).values()
    return [examples[-VALIDATION_EXAMPLES_PER_USER:] for examples in users][:VALIDATION_USER_COUNT]
