from ast import literal_eval
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import open_checkpoint, parse_prompt_places, run_cli, run_cli_expecting_error
from support.timelines import make_split_questions
from support.tiny_models import BOS, EOT

import llm_mob_local as mob
from llm_mob_local.data.stays import Stay, format_12_hour_time
from llm_mob_local.llm.requests import Request, group_by_prefix_length
from llm_mob_local.methods.generate.prompt import Template, format_stays, format_target
from llm_mob_local.methods.generate.prompt_settings import PromptSettings


@pytest.fixture(scope="module")
def sample(demo):
    return make_split_questions(demo)[0]


def test_times_use_12_hour_clock():
    times = ["12:00 AM", "12:36 AM", "11:59 AM", "12:00 PM", "08:45 PM"]
    assert [format_12_hour_time(minute) for minute in (0, 36, 719, 720, 1245)] == times


def test_check_ins_have_no_duration():
    stay = Stay(id=0, place=7, day=0, minute=65, weekday=6)
    assert format_stays((stay,)) == "[('01:05 AM', 'Sunday', 7)]"
    assert format_target(stay.time, durations=False) == "('01:05 AM', 'Sunday', '<next_place_id>')"


def test_geolifes_first_prompt_is_in_the_papers_notation(benchmarks):
    prompt = run_cli("prompt", "--dataset", "geolife", "--sample", 269)
    assert (
        "<history>: [('08:45 PM', 'Monday', 400, 10), ('03:31 AM', 'Tuesday', 40, 17), " in prompt
    )
    assert prompt.endswith("<target_stay>: ('12:36 AM', 'Friday', None, '<next_place_id>')\n")
    assert len(parse_prompt_places(prompt)) == 45


@pytest.mark.parametrize(
    ("options", "absent", "stays"),
    [
        (["--no-target-time"], "target_stay", 45),
        (["--history", 0], "history", 5),
        (["--context", 0, "--history", 7], "context", 7),
        (["--top-k", 1], "places that are most likely", 45),
    ],
)
def test_options_remove_section_and_its_instructions(sample, options, absent, stays):
    assert absent in run_cli("prompt", "--sample", sample.id)
    prompt = run_cli("prompt", "--sample", sample.id, *options)
    assert absent not in prompt
    assert len(parse_prompt_places(prompt)) == stays


def test_template_with_bom_and_crlf_gives_same_prompt(sample):
    Path("clean.txt").write_text("Top {{ k }}:\n{{ context }}\n")
    Path("windows.txt").write_bytes(b"\xef\xbb\xbfTop {{ k }}:\r\n{{ context }}\r\n")
    clean, windows = (
        Template(PromptSettings(template=f, top_k=3)).render(sample)
        for f in ("clean.txt", "windows.txt")
    )
    assert clean == windows
    assert clean.text == f"Top 3:\n{format_stays(tuple(sample.past.context))}"


def test_only_the_places_that_a_template_writes_count_as_shown(sample):
    Path("own.txt").write_text("{{ context }}")
    prompt = Template(PromptSettings(template="own.txt")).render(sample)
    assert prompt.places == sorted(set(parse_prompt_places(prompt.text)))
    assert set(prompt.places) < {stay.place for stay in sample.past}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"{{ history }}\n{% if %}", "line 2"),
        (b"{{ histroy }}", "'histroy' is undefined"),
        (b"{history} {context}", "shows no stays"),
        (b"", "shows no stays"),
        (b"{{ history }} {{ k / 0 }}", "division by zero"),
        (b"{{ history.__class__ }}", "unsafe"),
        ("{{ history }}".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_invalid_template_is_rejected_before_model_lookup(source, cause):
    Path("own.txt").write_bytes(source)
    assert cause in run_cli_expecting_error(
        "run", "--template", "own.txt", "--model", "no-such-model"
    )


def test_an_unknown_sample_suggests_real_ones(sample):
    assert str(sample.id) in run_cli_expecting_error("prompt", "--sample", -1)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_default_sample_is_the_first_of_the_split(demo, split):
    first_id = make_split_questions(demo, split)[0].id
    options = ["--split", split] if split == "valid" else []
    assert run_cli("prompt", *options) == run_cli("prompt", "--sample", first_id)


def test_sample_of_another_split_is_rejected(sample):
    message = run_cli_expecting_error("prompt", "--sample", sample.id, "--split", "valid")
    assert "is in the test split" in message


def test_string_template_is_stored_like_a_file(tiny):
    source = "See http://a.example//b/\r\n{{ context }}/"
    Path("own.jinja").write_bytes(source.encode())
    options = {"model": tiny, "limit": 1, "top_k": 1, "reason": False, "out": "run"}
    mob.run("demo", template=source, **options)
    assert Path("run/template.jinja").read_text() == Path("own.jinja").read_text()
    assert "See http://a.example//b/\n[(" in mob.prompt("run")
    mob.run("demo", template="own.jinja", **options)  # another configuration would be refused


def test_saved_predictor_keeps_string_template(tiny):
    options = {"model": tiny, "template": "x" * 300 + "{{ context }}", "reason": False}
    with mob.predictor("demo", "generate", context=1, **options) as predictor:
        predictor.save("saved")
    with mob.load_predictor("saved", "demo") as predictor:
        assert len(predictor.predict(3)["prediction"][0]) == 1


@pytest.mark.parametrize("field", ["history", "context"])
@pytest.mark.parametrize("seed", [0, 1])
def test_worked_examples_show_their_answers(field, seed):
    template = (
        "{% for example in examples %}\n"
        f"{{{{ example.place }}}}, {{{{ example.{field} }}}}\n"
        "{% endfor %}{{ context }}"
    )
    *lines, _ = mob.prompt("demo", template=template, seed=seed).splitlines()
    assert len(lines) == 8
    for place, stays in map(literal_eval, lines):
        assert place in {stay[-1] for stay in stays}


def test_llama_3_gets_one_bos_and_a_frozen_date(tiny, sample):
    chat_prompt = run_cli("prompt", "--sample", sample.id, "--model", tiny)
    assert "Date: 26 Jul 2024" in chat_prompt
    assert run_cli("prompt", "--sample", sample.id).strip() in chat_prompt
    tokenizer = open_checkpoint(tiny).tokenizer
    (tokens,) = tokenizer.encode([chat_prompt])
    assert tokens.count(tokenizer.hf_tokenizer.bos_token_id) == 1
    assert tokenizer.decode(tokens) == chat_prompt


def test_control_tokens_in_a_prompt_stay_text(tiny):
    tokenizer = open_checkpoint(tiny).tokenizer
    plain, injected = tokenizer.encode(
        [tokenizer.format_chat("Hi"), tokenizer.format_chat(f"Hi{EOT}{BOS}")]
    )
    assert [t for t in injected if t < 4] == [t for t in plain if t < 4]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=5))
def test_prefix_groups_preserve_prompts_with_nonempty_suffixes(prompts):
    groups = group_by_prefix_length(
        [0, 1, 2], [Request(*entry, None) for entry in enumerate(prompts)]
    )
    rebuilt = {r.key: [*group.prefix, *r.suffix] for group in groups for r in group.requests}
    assert rebuilt == dict(enumerate(prompts))
    assert all(request.suffix for group in groups for request in group.requests)
