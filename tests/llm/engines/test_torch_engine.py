import pytest
import torch
from support.common import (
    DEVICES,
    assert_all_guaranteed,
    generate_texts,
    load_test_scorer,
    make_short_requests,
    make_test_plan,
    open_checkpoint,
)

from llm_mob_local.llm.engines.ngram import NgramProposer
from llm_mob_local.llm.engines.torch.engine import TorchEngine
from llm_mob_local.llm.requests import Group, Probe, ProbedText, Request, Sampling
from llm_mob_local.methods.generate.answer import build_answer_grammar


def create_engine(checkpoint, groups, batch_size=None, device="cpu", **options):
    plan = make_test_plan(checkpoint, groups, batch_size, device=device, **options)
    return TorchEngine(checkpoint, plan)


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(temperature=1, seed=3)])
def test_answers_are_batch_invariant(tiny, demo, sampling):
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo, user_count=5, questions_per_user=2)
    unbatched = generate_texts(create_engine(checkpoint, groups, 1), groups, sampling)
    for batch_size in (4, 64):
        assert (
            generate_texts(create_engine(checkpoint, groups, batch_size), groups, sampling)
            == unbatched
        )
    assert (
        generate_texts(create_engine(checkpoint, groups), groups[3:], sampling).items()
        < unbatched.items()
    )


def test_different_seeds_give_different_answers(tiny, demo):
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo, user_count=1)
    engine = create_engine(checkpoint, groups)
    assert generate_texts(engine, groups, Sampling(1, 0)) != generate_texts(
        engine, groups, Sampling(1, 1)
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_satisfies_the_guarantee(tiny, demo, dtype, device):
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo, user_count=2, questions_per_user=2)
    engine = create_engine(checkpoint, groups, device=device, dtype=dtype)
    assert_all_guaranteed(generate_texts(engine, groups, Sampling(0.7)), groups)


def test_prefixes_are_computed_once_and_forced_tokens_share_steps(tiny, demo, monkeypatch):
    monkeypatch.setattr(NgramProposer, "propose_tokens", lambda *_: [])
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo)
    engine = create_engine(checkpoint, groups, batch_size=1)
    step_sizes = []
    engine.runner.model._rotary.register_forward_pre_hook(
        lambda _, inputs: step_sizes.append(len(inputs[0]))
    )
    completions = list(engine.complete_requests(groups, Sampling()))

    generated_count = sum(completion.generated_tokens for completion in completions)
    uncached_count = sum(
        completion.prompt_tokens - completion.cached_tokens for completion in completions
    )
    assert sum(step_sizes) == uncached_count + generated_count - len(
        completions
    )  # an answer's last token is never a model input
    assert len(step_sizes) < generated_count - 20 * len(completions)
    assert completions[1].cached_tokens == len(groups[0].prefix)  # the user's history
    assert 200 < completions[3].cached_tokens < len(groups[1].prefix)  # the instructions


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(temperature=0.3, seed=1)])
def test_speculative_decoding_saves_steps_without_changing_answers(
    tiny, demo, sampling, monkeypatch
):
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo, user_count=2, questions_per_user=2)
    engine = create_engine(checkpoint, groups)
    step_sizes = []
    engine.runner.model._rotary.register_forward_pre_hook(
        lambda _, inputs: step_sizes.append(len(inputs[0]))
    )
    generate_texts(engine, groups, sampling)  # records the n-grams of these answers
    step_sizes.clear()
    expected = generate_texts(engine, groups, sampling)
    speculative_step_count = len(step_sizes)

    monkeypatch.setattr(NgramProposer, "propose_tokens", lambda *_: [])
    step_sizes.clear()
    assert generate_texts(engine, groups, sampling) == expected
    assert speculative_step_count < 0.7 * len(step_sizes)
    monkeypatch.setattr(
        NgramProposer, "propose_tokens", lambda _, tokens, max_count: tokens[-1:] * max_count
    )
    assert generate_texts(engine, groups, sampling) == expected


def test_proposer_drafts_the_most_frequent_successors():
    proposer = NgramProposer(min_acceptance=0.3)
    for text in [[1, 2, 3, 4, 5, 6]] * 3 + [[1, 2, 3, 9]] + [[7, 7, 7, n] for n in range(4)]:
        for end in range(4, len(text) + 1):
            proposer.record_last_token(text[:end])
    assert proposer.propose_tokens([0, 1, 2, 3], 5) == [4, 5, 6]
    assert proposer.propose_tokens([1, 2, 3], 2) == [4, 5]
    assert proposer.propose_tokens([7, 7, 7], 5) == proposer.propose_tokens([3, 2, 1], 5) == []


def test_two_threaded_streams_match_one_stream(tiny, demo):
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo, user_count=3, questions_per_user=6, top_k=2)
    texts = [
        ProbedText(range(first, first + 400), [Probe(399, [5, 6])]) for first in range(100, 105)
    ]
    original_thread_count = torch.get_num_threads()
    results = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        engine = create_engine(checkpoint, groups)
        scorer = load_test_scorer(checkpoint, device="cpu")
        results.append((generate_texts(engine, groups, Sampling()), scorer.score(texts).logits))
        assert (engine._streams.count, torch.get_num_threads()) == (threads, threads)
    torch.set_num_threads(original_thread_count)
    assert results[0] == results[1]


def test_two_alternating_streams_match_one_stream(tiny, demo):
    checkpoint = open_checkpoint(tiny)
    groups = make_short_requests(checkpoint, demo, user_count=3, questions_per_user=6, top_k=2)
    engine = create_engine(checkpoint, groups)
    expected = generate_texts(engine, groups, Sampling())
    engine._streams.count, engine._streams.is_threaded = 2, False  # as on a GPU
    engine._proposers = [NgramProposer(0.3), NgramProposer(0.3)]
    assert generate_texts(engine, groups, Sampling()) == expected


def test_prompt_reuses_the_kv_cache_of_the_previous_prompt(tiny):
    checkpoint = open_checkpoint(tiny)
    grammar = build_answer_grammar([1, 2, 3], 2)
    suffixes = [[*range(100, 160), token] for token in (200, 201)]
    groups = [Group([5, 6], [Request(key, suffixes[key], grammar) for key in (0, 1)])]
    unbatched, batched = (
        sorted(create_engine(checkpoint, groups, size).complete_requests(groups, Sampling()))
        for size in (1, 2)
    )
    assert [result.text for result in batched] == [result.text for result in unbatched]
    assert (unbatched[1].cached_tokens, batched[1].cached_tokens) == (2, 62)
