"""`generate`'s reason formats, thinking, system prompt and unconstrained decoding."""

import json
from pathlib import Path

import pytest
from support.common import (
    assert_guarantee,
    parse_prompt_places,
    read_prediction_lines,
    read_run_record,
    run_cli_expecting_error,
)
from support.stay_files import make_commuters

import llm_mob_local as mob
from llm_mob_local.llm.catalog import has_short_reasons, resolve_model
from llm_mob_local.llm.engines.torch.engine import TorchEngine
from llm_mob_local.llm.requests import Completion
from llm_mob_local.methods.generate.answer import parse_answer

OPTIONS = {"history": 4, "limit": 2, "top_k": 3, "dtype": "float32", "backend": "torch"}


def run_generate(model, out="run", data="demo", **options):
    mob.run(data, "generate", model=model, out=out, **OPTIONS | options)
    return read_prediction_lines(out)


def test_short_reasons_are_a_setting_of_the_model_entry(tiny):
    Path("short.yaml").write_text(f"tiny:\n  source: {tiny}\n  short_reasons: true\n")
    for line in run_generate("short.yaml", reason_tokens=8):
        assert_guarantee(line, line["prediction"], 3, short_reason=True)
        assert len(line["reason"].split()) <= 2 + 8
    assert not run_generate(tiny, "free", reason_tokens=8)[0]["reason"].startswith("The person")
    with pytest.raises(mob.UserError, match="short_reasons"):
        run_generate(tiny, reason_tokens=8)
    assert resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct").short_reasons
    assert has_short_reasons("smollm2:360m")
    assert not resolve_model("smollm3-3b").short_reasons


@pytest.mark.parametrize("reason_first", [False, True])
def test_thought_is_stored_and_precedes_a_guaranteed_answer(tiny, reason_first):
    options = {"reason_tokens": 8, "reason_first": reason_first}
    lines = run_generate(tiny, thinking_tokens=5, **options)
    longer_lines = run_generate(tiny, "longer", thinking_tokens=10, **options)
    for line, longer in zip(lines, longer_lines, strict=True):
        prompt = mob.prompt("run", line["sample_id"])
        assert prompt.endswith("## Reasoning\n")
        assert_guarantee(json.loads(line["text"]), parse_prompt_places(prompt), 3)
        assert longer["thinking"].startswith(line["thinking"])
        assert longer["thinking"] != line["thinking"]
        assert longer["text"] != line["text"]
    assert read_run_record("run")["name"] == "tiny-thinking"


def test_system_prompt_is_in_the_prompt_and_in_the_run_identity(tiny):
    Path("system.txt").write_text("Be brief.<|eot_id|>\n")
    line, _ = run_generate(tiny, reason=False, system_prompt="system.txt")
    assert "thinking" not in line
    assert "\n\nBe brief.< |eot_id|><|eot_id|>" in mob.prompt("run", line["sample_id"])
    Path("system.txt").write_text("Be thorough.")
    with pytest.raises(mob.UserError, match="prompt hash"):
        run_generate(tiny, reason=False, system_prompt="system.txt")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--system-prompt missing.txt", "Cannot read"),
        ("--system-prompt empty.txt", "is empty"),
        ("--reason-tokens 9 --no-reason", "no effect"),
        ("--thinking-tokens 1000000", "context length"),
    ],
)
def test_invalid_options_are_rejected(tiny, options, cause):
    Path("empty.txt").write_text("\n")
    assert cause in run_cli_expecting_error("run", "--model", tiny, "--limit", 1, *options.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"prediction": [3, 3, 99], "reason": "a"}', ([3, 3, 99], "a")),
        (" {'prediction': 3, 'reason': 'a\\d'}\n", ([3], "a\\d")),
        ('{"prediction": ["3"], "reason": null}', ([3], "")),
        ('{"prediction": 3, "reason": "\\ud800"}', ([3], "?")),
        ('```json\n{"prediction": [3]}\n```', ([], "")),
        ('{"prediction": [3], "reason": "trunc', ([], "")),
        ('{"prediction": [3, "home"], "reason": "a"}', ([], "")),
        ('{"prediction": [true]}', ([], "")),
        ('{"places": [3]}', ([], "")),
        ("{[1]: 2}", ([], "")),
        ("[" * 5000, ([], "")),
        ("\0", ([], "")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_parse_answer_corrects_nothing(text, expected):
    assert parse_answer(text) == expected


def test_unparsable_output_is_a_stored_miss(tiny):
    (line,) = run_generate(tiny, decoding="unconstrained", limit=1)
    assert (line["prediction"], line["reason"]) == ([], "")
    assert line["text"]
    assert json.loads(Path("run/metrics.json").read_text())["acc@1"] == 0


def test_repeated_and_unlisted_places_are_kept(tiny, monkeypatch):
    text = '{"prediction": [1, 1, 777, 2], "reason": "a"}'

    def complete_requests(_, groups, sampling):
        return [Completion(r.key, text, 0, 0, 0) for group in groups for r in group.requests]

    monkeypatch.setattr(TorchEngine, "complete_requests", complete_requests)
    line, _ = run_generate(tiny, decoding="unconstrained")
    assert (line["prediction"], line["text"]) == ([1, 1, 777], text)
    line, _ = run_generate(tiny, "aliased", make_commuters(2, 70), decoding="unconstrained")
    first, second, unlisted = line["prediction"]
    assert first == second != 1
    assert unlisted == "<unlisted 777>"
