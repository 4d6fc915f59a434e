"""The baselines of `benchmark.py`: plain vLLM + Outlines, and plain transformers + peft."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.vllm.launch import prepare_vllm, start_vllm
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.methods.finetuning.options import DEFAULT_LORA_RANK

# A static schema as a regex, which is its fastest form. The reason can end only in a "#", so the
# peer writes until it is stopped.
ANSWER_REGEX = r'\{"prediction": \[\d{1,4}(, \d{1,4}){9}\], "reason": "[A-Za-z0-9 ,.]*#"\}'


def time_plain_vllm(
    model: str,
    plan: Plan,
    setting: str,
    prompts: list[list[int]],
    length_lists: list[list[int]],
) -> list[float]:
    """Return the seconds for each of `length_lists`, which has an output length for each prompt."""
    dtype, block = setting.split(":")
    runtime = replace(plan.runtime, backend="vllm", dtype=dtype, quantization=None)
    settings = {"max_num_seqs": None, "block_size": int(block)}
    if runtime.device.type == "cpu":  # room for every prompt at once, as a GPU has
        settings["kv_cache_memory_bytes"] = plan.token_bytes * (
            plan.workload.total_tokens + 2 * int(block) * len(prompts) + 4096
        )
    settings["structured_outputs_config"] = {"backend": "outlines"}
    prepare_vllm(plan := replace(plan, runtime=runtime))
    llm = start_vllm(Checkpoint(resolve_model(model)), plan, **settings)
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    def time_generation(prompts: list[list[int]], lengths: list[int]) -> float:
        llm.reset_prefix_cache()
        start_time = time.perf_counter()
        outputs = llm.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            [
                SamplingParams(
                    temperature=0,
                    max_tokens=length,
                    structured_outputs=StructuredOutputsParams(regex=ANSWER_REGEX),
                )
                for length in lengths
            ],
            use_tqdm=False,
        )
        assert [len(output.outputs[0].token_ids) for output in outputs] == lengths
        return time.perf_counter() - start_time

    time_generation([prompts[0][:16]], [8])
    return [time_generation(prompts, lengths) for lengths in length_lists]


def time_plain_peft(
    weights: Path, dtype: str, device: str, steps: Sequence[Sequence[Sequence[int]]]
) -> float:
    """Return the seconds for all steps but the first, with LoRA on every layer's attention."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(weights, dtype=dtype).to(device)
    model = get_peft_model(
        model, LoraConfig(r=DEFAULT_LORA_RANK, target_modules=r".*\.[qkvo]_proj")
    ).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    step_end_times = []
    for texts in steps:
        for text in texts:
            tokens = torch.tensor([text], device=device)
            (loss := model(tokens, labels=tokens, use_cache=False).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        step_end_times.append(time.perf_counter())
    return step_end_times[-1] - step_end_times[0]
