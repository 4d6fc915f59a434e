"""Memory plans for mocked devices, computed from the configuration of Llama 3 8B."""

import logging

import pytest
from support.common import make_test_plan, open_checkpoint
from support.tiny_models import build_model

import llm_mob_local as mob
from llm_mob_local.errors import UserError
from llm_mob_local.llm import runtime
from llm_mob_local.llm.engines.torch.lora import plan_lora
from llm_mob_local.llm.engines.vllm.launch import build_vllm_arguments
from llm_mob_local.llm.hardware import Device
from llm_mob_local.llm.memory_plan import GIB
from llm_mob_local.llm.requests import Group, Request
from llm_mob_local.methods.generate.answer import build_answer_grammar

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
GROUPS = [Group([0] * 1100, [Request(0, [0] * 150, build_answer_grammar(range(20), 10))] * 300)]


def make_gpu(gib, count=1):
    return Device("cuda", "mock GPU", int(gib * GIB), int((gib - 0.4) * GIB), "bfloat16", count)


def plan_on_device(checkpoint, device, **options):
    return make_test_plan(
        checkpoint, GROUPS, hardware=device, **{"backend": "auto", "dtype": "auto"} | options
    )


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return open_checkpoint(build_model(tmp_path_factory.mktemp("8b"), weights=False, **LLAMA_3_8B))


@pytest.fixture(autouse=True)
def _mock_vllm_installation(monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: object())


def test_8b_model_fits_a_24_gb_gpu_with_default_options(llama):
    device = make_gpu(22.5)
    plan = plan_on_device(llama, device)
    arguments = build_vllm_arguments(llama, plan)
    assert llama.parameter_count == 8_030_261_248
    assert (plan.runtime.backend, arguments["dtype"]) == ("vllm", "bfloat16")
    assert (arguments["max_model_len"], arguments["max_num_seqs"]) == (2048, 256)
    assert plan.batch_size == 256  # vLLM queues the requests that do not fit its KV cache
    allowed_bytes = arguments["gpu_memory_utilization"] * device.total_bytes
    assert 2 * llama.parameter_count + plan.cache_bytes + GIB < allowed_bytes < device.free_bytes


def test_8b_lora_training_fits_a_24_gb_gpu(llama):
    def plan_training(gib):
        return plan_lora(
            llama, runtime.Runtime("torch", make_gpu(gib), "bfloat16", 1, None), 1300, 16
        )

    assert plan_training(22.5).recompute
    assert plan_training(22.5).required_bytes / GIB == pytest.approx(
        16.6, abs=0.05
    )  # the figure in the manual
    assert not plan_training(80).recompute
    with pytest.raises(UserError, match="Too little memory"):
        plan_training(16)


def test_16_gb_gpu_needs_quantization_or_tensor_parallelism(llama):
    with pytest.raises(UserError, match=r'Too little memory.*Try quantization="fp8"'):
        plan_on_device(llama, make_gpu(16))
    fp8_plan = plan_on_device(llama, make_gpu(16), quantization="fp8")
    assert build_vllm_arguments(llama, fp8_plan)["quantization"] == "fp8_per_tensor"
    parallel_plan = plan_on_device(llama, make_gpu(16, count=2), tensor_parallel=2)
    assert build_vllm_arguments(llama, parallel_plan)["tensor_parallel_size"] == 2
    with pytest.raises(UserError, match="this machine has 1"):
        plan_on_device(llama, make_gpu(80), tensor_parallel=2)


def test_oversized_batch_is_reported_as_the_cause(llama):
    with pytest.raises(UserError, match="Lower `batch_size`"):
        plan_on_device(llama, make_gpu(22.5), batch_size=256, backend="torch")


def test_similar_workloads_get_equal_vllm_size_arguments(llama):
    def get_size_arguments(history, samples):
        groups = [Group([0] * history, GROUPS[0].requests[:samples])]
        plan = make_test_plan(llama, groups, hardware=make_gpu(80), backend="vllm", dtype="auto")
        return [
            build_vllm_arguments(llama, plan)[name] for name in ("max_model_len", "max_num_seqs")
        ]

    assert get_size_arguments(900, 3) == get_size_arguments(1300, 50) == [2048, 64]
    assert get_size_arguments(2000, 200) == get_size_arguments(3000, 250) == [4096, 256]


def test_torch_engine_rejects_unknown_quantization(llama):
    with pytest.raises(UserError, match='quantization="int9" is not a method of the torch engine'):
        plan_on_device(llama, make_laptop(128), quantization="int9")


def test_int8_requires_the_torch_backend(llama):
    assert plan_on_device(llama, make_gpu(16), quantization="int8").runtime.backend == "torch"
    with pytest.raises(UserError, match="vLLM has no int8"):
        plan_on_device(llama, make_gpu(16), quantization="int8", backend="vllm")


def make_laptop(gib, device_type="cpu", dtype="float32"):
    return Device(
        device_type,
        "mock laptop",
        gib * GIB,
        (gib - 6) * GIB,
        dtype,
        has_onednn=device_type == "cpu",
    )


@pytest.mark.parametrize(
    ("device", "precision", "dtype", "is_oversized"),
    [
        (make_laptop(128), "int8", "float32", False),
        (make_laptop(32, "mps", "bfloat16"), "bfloat16", "bfloat16", False),
        (make_laptop(32, dtype="bfloat16"), "int8", "float32", False),
        (make_laptop(32), "int8", "float32", True),
        (make_laptop(16), "int8", "float32", True),
        (make_laptop(16, dtype="bfloat16"), "int8", "float32", True),
        (make_laptop(16, "mps", "bfloat16"), "int8", "bfloat16", True),
    ],
)
def test_laptop_uses_torch_in_a_precision_that_fits(llama, device, precision, dtype, is_oversized):
    chosen = plan_on_device(llama, device).runtime
    assert (chosen.backend, chosen.precision, chosen.dtype) == ("torch", precision, dtype)
    assert chosen.oversized_dtype == (device.dtype if is_oversized else None)


def test_explicit_dtype_that_does_not_fit_is_rejected(llama):
    with pytest.raises(UserError, match='Try quantization="int8"'):
        plan_on_device(llama, make_laptop(16), dtype="bfloat16")


def test_gpu_falls_back_to_torch_without_vllm(llama, monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    assert plan_on_device(llama, make_gpu(80)).runtime.backend == "torch"
    with pytest.raises(UserError, match="vLLM is not installed"):
        plan_on_device(llama, make_gpu(80), backend="vllm")


def test_long_cpu_job_logs_a_time_estimate_before_loading_weights(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("llm_mob_local"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "llm_mob_local")
    model = build_model(
        tmp_path, weights=False, **LLAMA_3_8B | {"num_hidden_layers": 1, "vocab_size": 2000}
    )
    device = Device("cpu", "a CPU", GIB, 4 * GIB, "float32")
    monkeypatch.setattr("llm_mob_local.llm.local_model.find_device", lambda device_type: device)
    monkeypatch.setattr("llm_mob_local.llm.local_model.measure_matmul_flops", lambda *_: 1e11)
    with pytest.raises(UserError, match="safetensors"):
        mob.run("demo", model=model, device="cpu")
    assert "too large for 1 GB of memory, so it runs in int8" in caplog.text
    assert "742 samples will take about" in caplog.text
    assert "--limit 100, --model smollm2-135m" in caplog.text
