"""Detect the compute device, and diagnose an NVIDIA GPU that PyTorch cannot use."""

import gc
import logging
import os
import platform
import re
import shutil
import subprocess
import warnings
from dataclasses import dataclass

import psutil
import torch

from llm_mob_local.errors import UserError, summarize_error

log = logging.getLogger(__name__)
_PYTORCH_INSTALL_URL = "https://pytorch.org/get-started"


@dataclass(frozen=True)
class Device:
    """A compute device. With several GPUs, the memory sizes are those of one."""

    type: str
    name: str
    total_bytes: int
    free_bytes: int
    dtype: str
    """The device's fastest floating-point dtype."""
    count: int = 1
    has_onednn: bool = False
    """Whether it is an x86 CPU for which PyTorch has oneDNN's matmul kernels."""
    has_vnni: bool = False


def find_device(device_type: str = "auto") -> Device:
    """Describe the device of `device_type`. "auto" tries "cuda", "mps" and "cpu" in that order."""
    if device_type in ("auto", "cuda") and (cuda_error := _diagnose_cuda()):
        if device_type == "cuda":
            raise UserError(cuda_error)
        log.warning("%s Until then, the model runs on the CPU.", cuda_error)
        device_type = "cpu"
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if device_type == "auto":
        device_type = next(name for name in is_available if is_available[name])
    if not is_available[device_type]:
        raise UserError(f"PyTorch finds no {device_type} device here. Omit --device.")
    if device_type != "cpu":  # memory that PyTorch cached for an earlier model would count as used
        gc.collect()
        getattr(torch, device_type).empty_cache()
    return _query_cuda_device() if device_type == "cuda" else _query_host_device(device_type)


def _query_cuda_device() -> Device:
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return Device(
        "cuda",
        torch.cuda.get_device_name(),
        total_bytes,
        free_bytes,
        dtype="bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16",
        count=torch.cuda.device_count(),
    )


def _query_host_device(device_type: str) -> Device:
    """Describe a device that uses main memory: "cpu" or "mps"."""
    memory = psutil.virtual_memory()
    cpu = torch.cpu.get_capabilities()
    # This respects ATEN_CPU_CAPABILITY, which restricts a CPU to an older instruction set.
    instruction_set = torch.backends.cpu.get_cpu_capability()
    has_avx = device_type == "cpu" and instruction_set.startswith("AVX")
    has_avx512 = instruction_set == "AVX512"
    has_cpu_bf16 = has_avx512 and (cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
    return Device(
        device_type,
        f"{cpu.get('cpu_name') or platform.machine()}, {torch.get_num_threads()} threads",
        memory.total,
        memory.available,
        dtype="bfloat16" if device_type == "mps" or has_cpu_bf16 else "float32",
        has_onednn=has_avx and torch.backends.mkldnn.is_available(),
        has_vnni=bool(cpu.get("avx512_vnni" if has_avx512 else "avx_vnni")),
    )


def _diagnose_cuda() -> str | None:
    """Return a message with the GPU, the cause and the fix. None if CUDA works or has no GPU."""
    with warnings.catch_warnings(action="ignore"):  # the message covers PyTorch's warnings
        if torch.cuda.is_available():
            return _diagnose_compute_capability()
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (gpu := _query_gpu_info()):
            return None
        if torch.version.cuda is None:
            return (
                f"This machine has an {gpu}, but this build of PyTorch has no CUDA. "
                f"Install a CUDA build from {_PYTORCH_INSTALL_URL}."
            )
        try:
            torch.cuda.init()
        except RuntimeError as error:
            return (
                f"This machine has an {gpu}, which PyTorch cannot use "
                f"({summarize_error(error).partition('. Please')[0]}). Update the driver to one "
                f"for CUDA {torch.version.cuda}, or install a PyTorch build for this driver from "
                f"{_PYTORCH_INSTALL_URL}."
            )
    return None


def _query_gpu_info() -> str | None:
    """Return the first GPU's name and driver version according to nvidia-smi, or None."""
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    match = re.match(r"(?:NVIDIA )?(.+), ([\d.]+)$", output, re.MULTILINE)
    return match and f"NVIDIA {match[1]} with driver {match[2]}"


def _diagnose_compute_capability() -> str | None:
    """Return a message if the GPU is older than every architecture that PyTorch was built for."""
    architectures = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor >= min(map(int, architectures), default=0):
        return None
    return (
        f"The {torch.cuda.get_device_name()} has compute capability {major}.{minor}, too old for "
        f"this build of PyTorch. Install a build for an older CUDA from {_PYTORCH_INSTALL_URL}."
    )
