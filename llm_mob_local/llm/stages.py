"""Generation in several stages, in which one request's output extends the next one's prompt."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from llm_mob_local.llm.grammar import Grammar, OpenText
from llm_mob_local.llm.memory_plan import Workload
from llm_mob_local.llm.model import Model
from llm_mob_local.llm.requests import Completion, Engine, Group, Request, Sampling

_THOUGHT_SEED_OFFSET = 1 << 32  # so that a thought and its answer have independent noise


def map_requests(groups: Iterable[Group], transform: Callable[[Request], Request]) -> list[Group]:
    return [Group(prefix, [*map(transform, requests)]) for prefix, requests in groups]


def complete_groups(
    model: Model, groups: Sequence[Group], sampling: Sampling
) -> Iterator[Completion]:
    """Plan for `groups` and complete them. Loaded weights are reused."""
    plan = model.plan_workload(Workload.from_groups(groups, model.tokenizer))
    engine: Engine = model.load_engine(plan)
    return engine.complete_requests(groups, sampling)


def append_thoughts(
    model: Model, groups: Sequence[Group], max_tokens: int, sampling: Sampling
) -> tuple[list[Group], dict[int, Completion]]:
    """Generate a thought for each request, whose prompt must have `ChatOptions.thinking`.

    Return the groups with each thought appended and closed, and the thoughts by request key.
    """
    tokenizer = model.tokenizer
    grammar = Grammar((), (), OpenText(max_tokens, tokenizer.thought_markers.stop))
    completions = complete_groups(
        model,
        map_requests(groups, lambda request: request._replace(grammar=grammar)),
        replace(sampling, seed=sampling.seed + _THOUGHT_SEED_OFFSET),
    )
    thoughts = {thought.key: thought._replace(text=thought.text.strip()) for thought in completions}

    def append_thought(request: Request) -> Request:
        thought_tokens = tokenizer.encode_thought(thoughts[request.key].text)
        return request._replace(suffix=[*request.suffix, *thought_tokens])

    return map_requests(groups, append_thought), thoughts
