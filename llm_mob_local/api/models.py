"""`load_model`: batched, constrained generation for a user's own method."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Integral
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.errors import UserError
from llm_mob_local.llm.chat import ChatOptions
from llm_mob_local.llm.grammar import Grammar, OpenText
from llm_mob_local.llm.model import Model, open_model
from llm_mob_local.llm.options import DEFAULT_MODEL, EngineOptions, ModelOptions, ModelRequest
from llm_mob_local.llm.requests import (
    Group,
    Request,
    Sampling,
    find_shared_prefixes,
    group_by_prefix_length,
)
from llm_mob_local.llm.tokenizer import Encoder
from llm_mob_local.methods.generate.answer import build_answer_grammar
from llm_mob_local.options import validate_options

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class _CallOptions(BaseModel, frozen=True, defer_build=True):
    max_tokens: PositiveInt = 1
    top_k: PositiveInt = 1
    thinking_tokens: NonNegativeInt
    system_prompt: str
    temperature: Annotated[float, Field(ge=0, le=2)]
    seed: int


class LoadedModel:
    """A language model whose calls each answer a list of prompts as one batch.

    Create one with `llm_mob_local.load_model`. Calls from several threads run one at a time. As a
    context manager, it calls `close` on exit.

    Example:
        >>> with mob.load_model("smollm2-135m") as model:
        ...     print(model.generate_text(["Name a city."], max_tokens=8)[0])
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lock = Lock()

    def generate_text(
        self,
        prompts: Iterable[str],
        max_tokens: int = 256,
        *,
        system_prompt: str = "",
        thinking_tokens: int = 0,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[str]:
        """Return the model's reply to each prompt, in the same order.

        Args:
            prompts: User messages. Each starts its own chat.
            max_tokens: The length at which a reply is truncated.
            system_prompt: The system message of every chat. Empty for the model's default.
            thinking_tokens: The maximum length of a thought before each reply. It is not returned.
            temperature: From 0 to 2. 0 takes the most likely token.
            seed: With a prompt's index, it determines that prompt's random draws.
        """
        options = validate_options(
            _CallOptions,
            max_tokens=max_tokens,
            system_prompt=system_prompt,
            thinking_tokens=thinking_tokens,
            temperature=temperature,
            seed=seed,
        )
        grammar = Grammar((), (), OpenText(options.max_tokens))
        messages = _validate_prompts(prompts)
        texts = self._generate_texts(
            messages, dict.fromkeys(range(len(messages)), grammar), options
        )
        return [texts[index].strip() for index in range(len(messages))]

    def generate_ranking[Choice: (int, str, int | str)](
        self,
        prompts: Iterable[str],
        choices: Iterable[Iterable[Choice]],
        top_k: int = 10,
        *,
        system_prompt: str = "",
        thinking_tokens: int = 0,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[Choice]]:
        """Return, for each prompt, `top_k` distinct items of its own choices, the best first.

        The model writes `{"prediction": [...]}`, and sees only the choices that a prompt mentions.

        Args:
            prompts: User messages. Each starts its own chat.
            choices: For each prompt, a list of strings or integers. Duplicates count once.
            top_k: The length of each ranking. A prompt with fewer choices has all of them ranked.
            system_prompt: As for `generate_text`.
            thinking_tokens: As for `generate_text`.
            temperature: As for `generate_text`.
            seed: As for `generate_text`.
        """
        options = validate_options(
            _CallOptions,
            top_k=top_k,
            system_prompt=system_prompt,
            thinking_tokens=thinking_tokens,
            temperature=temperature,
            seed=seed,
        )
        messages = _validate_prompts(prompts)
        choice_lists = [_validate_choices(items) for items in choices]
        if len(choice_lists) != len(messages):
            raise UserError(
                f"`choices` has {len(choice_lists)} lists for {len(messages)} prompts. Give one "
                "list for each prompt."
            )
        grammars = {
            index: build_answer_grammar(items, options.top_k, reason=False)
            for index, items in enumerate(choice_lists)
            if items
        }
        texts = self._generate_texts(messages, grammars, options)
        return [
            json.loads(texts[index])["prediction"] if index in texts else []
            for index in range(len(messages))
        ]

    def close(self) -> None:
        """Release the weights. A later call loads them again."""
        with self._lock:
            self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _generate_texts(
        self, messages: Sequence[str], grammars: dict[int, Grammar], options: _CallOptions
    ) -> dict[int, str]:
        """Complete the message at each index in `grammars`. Return the texts by index."""
        from llm_mob_local.llm.stages import append_thoughts, complete_groups  # imports PyTorch

        if not grammars:
            return {}
        model, tokenizer = self._model, self._model.tokenizer
        chat_options = ChatOptions(options.system_prompt, thinking=options.thinking_tokens > 0)
        sampling = Sampling(options.temperature, options.seed)
        with self._lock:
            for grammar in grammars.values():
                _check_distinct_tokens(grammar, tokenizer)
            chats = [tokenizer.format_chat(messages[index], chat_options) for index in grammars]
            prompts = tokenizer.encode(chats)
            groups = _group_requests(
                map(Request, grammars, prompts, grammars.values(), strict=True)
            )
            if options.thinking_tokens:
                groups, _ = append_thoughts(model, groups, options.thinking_tokens, sampling)
            completions = complete_groups(model, groups, sampling)
            return {completion.key: completion.text for completion in completions}


@expand_options(EngineOptions)
def load_model(
    name: PathLike = DEFAULT_MODEL, adapter: PathLike | None = None, **options: Any
) -> LoadedModel:
    """Open a language model for use in your own method. Its weights load on the first call.

    Args:
        name: A name from `llm-mob-local models`, a Hub ID, a directory, a YAML file or a served
            name.
        adapter: The directory of a peft LoRA adapter for that model.

    Returns:
        The model, with `generate_text` and `generate_ranking`.

    Example:
        >>> with mob.load_model("smollm2-135m") as model:
        ...     model.generate_ranking(["Where does one sleep?"], [["home", "gym"]], top_k=1)
    """
    model_options = validate_options(ModelOptions, model=name, **options)
    request = ModelRequest.from_options(
        model_options, "generate", Path(adapter) if adapter else None
    )
    return LoadedModel(open_model(request))


def _group_requests(requests: Iterable[Request]) -> list[Group]:
    """Group `requests`, which hold whole prompts, so that a shared prefix is computed once."""
    sorted_requests = sorted(requests, key=lambda request: list(request.suffix))
    runs = find_shared_prefixes(request.suffix[:-1] for request in sorted_requests)
    iterator = iter(sorted_requests)
    groups = []
    for request_count, prefix_length in runs:
        members = [*islice(iterator, request_count)]
        groups += group_by_prefix_length(members[0].suffix[:prefix_length], members)
    return groups


def _check_distinct_tokens(grammar: Grammar, tokenizer: Encoder) -> None:
    """A tokenizer may normalize two choices, or map their characters to one unknown token."""
    for choice_tokens in grammar.tokenize_choices(tokenizer).values():
        choice_by_tokens: dict[tuple[int, ...], str] = {}
        for choice, tokens in choice_tokens.items():
            if (other := choice_by_tokens.setdefault(tokens, choice)) != choice:
                raise UserError(
                    f"The model's tokenizer cannot distinguish the choices {other} and {choice}. "
                    "Rename one of them."
                )


def _validate_prompts(prompts: Iterable[str]) -> list[str]:
    messages = list(prompts)
    if isinstance(prompts, str) or not all(map(_is_unicode_text, messages)):
        raise UserError("`prompts` must be a list of Unicode strings. For one, give `[prompt]`.")
    return messages


def _validate_choices(choices: object) -> list[int | str]:
    """Return the distinct `choices`, with NumPy's integers converted to `int`."""
    if isinstance(choices, str) or not isinstance(choices, Iterable):
        raise UserError("`choices` must hold one list for each prompt, as in `[['home', 'work']]`.")
    items: list[int | str] = []
    for choice in choices:
        if isinstance(choice, Integral) and not isinstance(choice, bool):
            items.append(int(choice))
        elif _is_unicode_text(choice):
            items.append(str(choice))
        else:
            raise UserError(f"The choice {choice!r} is neither an integer nor a Unicode string.")
    return list(dict.fromkeys(items))


def _is_unicode_text(value: object) -> bool:
    return isinstance(value, str) and not _SURROGATE.search(value)
