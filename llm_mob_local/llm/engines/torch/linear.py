"""Linear layers with frozen weights, using the fastest kernel for the device.

On x86, PyTorch's default kernel reorders the weight on every call, which dominates the time when a
step has few tokens. oneDNN, which PyTorch also ships, accepts weights that are prepacked once.
"""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from llm_mob_local.llm.runtime import Runtime

type Linear = Callable[[Tensor], Tensor]
"""Maps [tokens, in_features] to [tokens, out_features]."""

_TYPICAL_TOKEN_COUNT = 256  # a hint for oneDNN's choice of weight layout
_HADAMARD_SIZE = 16
_ZERO_POINT = 128  # quantized activations are unsigned
_INT8_MAX = 127
_CHUNK_ROWS = 256  # so that quantizing a weight needs little more memory than the result


def build_linear(weight: Tensor, bias: Tensor | None, runtime: Runtime) -> Linear:
    """Return the fastest layer for `runtime`. `weight` and `bias` may have any device and dtype."""
    bias = None if bias is None else bias.to(*runtime.device_and_dtype)
    if runtime.has_int8_matmul:
        return Int8Linear(weight, bias, runtime.uses_fbgemm)
    if runtime.has_int8_weights:
        return Int8WeightLinear(weight, bias, runtime.device.type)
    weight = weight.to(*runtime.device_and_dtype)
    if not runtime.uses_onednn:
        return partial(nn.functional.linear, weight=weight, bias=bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_TOKEN_COUNT)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def measure_matmul_flops(runtime: Runtime, rows: int = 128, seconds: float = 1) -> float:
    """Run a linear layer repeatedly for `seconds`, and return the FLOP/s of the fastest call."""
    scale = 1 if runtime.device.type == "cpu" else 8
    inputs = torch.rand(scale * rows, scale * 1024).to(*runtime.device_and_dtype)
    weight = inputs[:128].repeat(8 * scale, 1)
    linear = build_linear(weight, None, runtime)
    durations: list[float] = []
    while sum(durations) < seconds:
        start = time.perf_counter()
        linear(inputs)[0, 0].item()  # synchronizes with a GPU
        durations.append(time.perf_counter() - start)
    return 2 * len(inputs) * weight.numel() / min(durations)


class _FrozenFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, layer: _FrozenLinear) -> Tensor:
        context.layer = layer
        return layer.linear(rows)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return context.layer.transposed_linear(gradients[0]), None


class _FrozenLinear(nn.Module):
    def __init__(self, original: nn.Linear, runtime: Runtime) -> None:
        super().__init__()
        self.linear = build_linear(original.weight.data, original.bias, runtime)
        self.transposed_linear = build_linear(original.weight.data.T, None, runtime)

    def forward(self, rows: Tensor) -> Any:
        return _FrozenFunction.apply(rows.flatten(0, -2), self).unflatten(0, rows.shape[:-1])


def pack_frozen_layers(model: Any, runtime: Runtime) -> None:
    """Replace each `nn.Linear` whose weight needs no gradient with a prepacked layer."""
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    for name in names:
        layer = model.get_submodule(name)
        if not layer.weight.requires_grad:
            model.set_submodule(name, _FrozenLinear(layer, runtime))


class Int8Linear:
    """A layer with int8 weights and activations. On x86 it is at least twice as fast as float32.

    A few outlier channels would use up the int8 range. So the weight's columns are smoothed as in
    SmoothQuant with alpha 0.5, and each block of channels is rotated by a Hadamard matrix. Neither
    changes the exact result. Scales are per token and per output channel, so a token's result does
    not depend on the other tokens.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, use_fbgemm: bool = False) -> None:
        self._bias = bias
        self._rotation = _build_hadamard(math.gcd(_HADAMARD_SIZE, weight.shape[1]))
        squares = torch.stack([rows.float().square().sum(0) for rows in weight.split(_CHUNK_ROWS)])
        self._smoothing = squares.sum(0).clamp_(min=1e-20) ** 0.25
        int8_weight, scales = _quantize_per_channel(
            weight, lambda rows: self._rotate_rows(rows / self._smoothing), _compute_pair_absmax
        )
        build_matmul = _build_fbgemm_matmul if use_fbgemm else _build_onednn_matmul
        self._matmul = build_matmul(int8_weight, scales)

    def __call__(self, rows: Tensor) -> Tensor:
        rotated = self._rotate_rows(rows * self._smoothing)
        scales = _compute_absmax(rotated).div_(_INT8_MAX)
        output = self._matmul(rotated.mul_(scales.reciprocal())).mul_(scales)
        return output if self._bias is None else output.add_(self._bias)

    def _rotate_rows(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)


def _build_onednn_matmul(int8_weight: Tensor, scales: Tensor) -> Linear:
    """Return a oneDNN matmul that first rounds its input to integers."""
    sums = torch.cat([rows.sum(dim=1) for rows in int8_weight.split(_CHUNK_ROWS)])
    zero_points = torch.zeros_like(sums)
    offsets = -_ZERO_POINT * sums * scales
    weight = torch.ops.onednn.qlinear_prepack(int8_weight, None), scales, zero_points, offsets

    def multiply_rows(rows: Tensor) -> Any:
        unsigned = rows.add_(_ZERO_POINT + 0.5).int().byte()  # three times as fast as one cast
        output_options: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qlinear_pointwise(unsigned, 1.0, 0, *weight, *output_options)

    return multiply_rows


def _build_fbgemm_matmul(int8_weight: Tensor, scales: Tensor) -> Linear:
    """Return an FBGEMM matmul that first rounds its input to integers."""
    zero_points = torch.zeros(len(int8_weight), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated
        weight = torch._make_per_channel_quantized_tensor(
            int8_weight, scales.double(), zero_points, 0
        )
    packed = torch.ops.quantized.linear_prepack(weight, None)
    matmul = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return lambda rows: matmul(rows, 1.0, _ZERO_POINT, packed)


class Int8WeightLinear:
    """Weight-only int8 quantization, for devices without oneDNN. It saves memory but not time."""

    def __init__(self, weight: Tensor, bias: Tensor | None, device: str) -> None:
        int8_weight, scales = _quantize_per_channel(
            weight.cpu(), lambda rows: rows, _compute_absmax
        )
        self._int8_weight = int8_weight.to(device)
        self._scales = scales.to(device)[:, None]
        self._bias = bias

    def __call__(self, rows: Tensor) -> Tensor:
        weight = self._int8_weight.to(rows.dtype).mul_(self._scales)
        return torch.nn.functional.linear(rows, weight, self._bias)


def _quantize_per_channel(
    weight: Tensor, transform: Callable[[Tensor], Tensor], get_range: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return `transform(weight)` in int8, and each row's scale, which maps `get_range` to 127."""
    int8_weight = torch.empty(weight.shape, dtype=torch.int8)
    scales = torch.empty(len(weight), 1)
    for start in range(0, len(weight), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        rows = transform(weight[chunk].float())
        scales[chunk] = get_range(rows) / _INT8_MAX
        int8_weight[chunk] = (rows / scales[chunk]).round_()
    return int8_weight, scales[:, 0]


def _compute_absmax(rows: Tensor) -> Tensor:
    return rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-20)


def _compute_pair_absmax(rows: Tensor) -> Tensor:
    """Return each row's largest magnitude among its values and the sums of adjacent pairs.

    AVX2 adds two adjacent products in 16 bits, so the sum of their weights must fit in int8 too.
    """
    return _compute_absmax(rows).maximum(_compute_absmax(rows[:, ::2] + rows[:, 1::2]))


def _build_hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1, 1], [1, -1]]) / math.sqrt(2), _build_hadamard(size // 2))
