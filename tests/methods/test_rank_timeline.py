"""Timelines as tokens: the vocabulary, aliases and windows."""

from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import (
    ROOT,
    make_small_vocabulary,
    open_checkpoint,
    run_cli,
    run_cli_expecting_error,
)
from support.timelines import make_questions_at, make_random_stays, stays_strategy

from llm_mob_local.data.stays import Stay
from llm_mob_local.llm.requests import find_shared_prefixes
from llm_mob_local.methods.rank.scorer import WindowEncoder
from llm_mob_local.methods.rank.timeline import TimelineEncoder, read_vocabulary

STAYS = [
    Stay(0, 17, day=0, minute=8 * 60, weekday=4, duration=60),
    Stay(1, 1, day=0, minute=9 * 60 + 15, weekday=4, duration=30),
    Stay(2, 17, day=1, minute=23 * 60, weekday=5, duration=5),
    Stay(3, 20, day=1, minute=23 * 60 + 6, weekday=5, duration=99),
]


@pytest.mark.parametrize(
    ("timed", "text"),
    [
        (True, " Friday five{0}, five other Saturday twelve{0}+ twelve"),
        (False, "{0} Friday five other, five{0} Saturday twelve"),
    ],
)
def test_timeline_matches_expected_text(smollm, timed, text):
    encoder = TimelineEncoder(read_vocabulary(None), smollm.tokenizer, 8192)
    encoded = encoder.encode(STAYS[:3], {2}, STAYS[3].time if timed else None, 1, Random(0))
    first, second = encoded.text.probes
    names = [smollm.tokenizer.decode([token]) for token in first.tokens]
    assert names[1:] == [" other", " new"]
    assert encoded.places == [[17, 1], [1, 17]]
    expected = "Places visited, in order:\n" + text.format(names[0])
    assert smollm.tokenizer.decode(encoded.text.tokens) == expected
    assert second.length == len(encoded.text.tokens)


@given(stays=stays_strategy, timed=st.booleans())
def test_probes_list_recent_places_with_current_aliases(smollm, stays, timed):
    encoder = TimelineEncoder(make_small_vocabulary(), smollm.tokenizer, 8192)
    encoded = encoder.encode(
        stays[:-1], range(1, len(stays)), stays[-1].time if timed else None, None, Random(0)
    )
    for index, (probe, places) in enumerate(
        zip(encoded.text.probes, encoded.places, strict=True), 1
    ):
        assert places[::-1] == [*dict.fromkeys(stay.place for stay in stays[:index][::-1])][:12]
        assert len(set(probe.tokens)) == len(places) + 1
        if index < len(stays) - 1 and stays[index].place in places:
            assert (
                encoded.text.tokens[probe.length] == probe.tokens[places.index(stays[index].place)]
            )


@given(stays=stays_strategy, data=st.data())
def test_encoding_is_independent_of_other_targets(smollm, stays, data):
    windows = WindowEncoder(TimelineEncoder(make_small_vocabulary(), smollm.tokenizer, 8192), 1)
    targets = sorted(data.draw(st.sets(st.integers(1, len(stays) - 1), min_size=1, max_size=8)))

    def encode_probes(positions):
        texts = [window for window, _ in windows.encode(make_questions_at(stays, positions))]
        return [(p.text.tokens[: q.length], q.tokens) for p in texts for q in p.text.probes]

    assert encode_probes(targets) == [
        question for index in targets for question in encode_probes([index])
    ]


def test_windows_shrink_to_a_short_context(tiny):
    encoder = TimelineEncoder(
        read_vocabulary(None), open_checkpoint(tiny).tokenizer, context_length=300
    )
    texts = [
        window
        for window, _ in WindowEncoder(encoder, None).encode(
            make_questions_at(make_random_stays(500, 9), range(1, 500))
        )
    ]
    assert sum(len(encoded.text.probes) for encoded in texts) == 499
    assert max(len(encoded.text.tokens) for encoded in texts) <= encoder.longest <= 300


def test_prompt_uses_custom_vocabulary(smollm):
    vocabulary = (ROOT / "prompts/timeline.yaml").read_text().replace("Places", "<|im_end|>Spots")
    Path("own.yaml").write_text(vocabulary)
    text = run_cli("prompt", "--method", "rank", "--sample", 240, "--template", "own.yaml")
    assert text.startswith("< |im_end|>Spots visited, in order:\n Monday one")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("stride: 128", "stride: 999"), "stride must not be more than span"),
        (('" Monday", ', ""), "weekdays"),
        (('" Monday"', "Monday"), "begin it with a space"),
        (("gaps:", "gap:"), "gap"),
        (("opening:", "{{"), "Start from a copy"),
    ],
)
def test_invalid_vocabulary_error_names_the_cause(change, cause):
    Path("own.yaml").write_text((ROOT / "prompts/timeline.yaml").read_text().replace(*change))
    assert cause in run_cli_expecting_error("run", "--method", "rank", "--template", "own.yaml")


@given(st.lists(st.lists(st.integers(0, 1), max_size=6), max_size=8))
def test_shared_prefix_lengths_are_correct(texts):
    rest = list(texts)
    for count, shared in find_shared_prefixes(texts):
        run, rest = rest[:count], rest[count:]
        assert all(text[:shared] == run[0][:shared] and len(text) >= shared for text in run)
        assert shared >= len(run[0]) / 2
    assert not rest
