"""Copies between the host and a device that do not wait for the device's queued work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def upload_tensor(values: Any, device: torch.device) -> Tensor:
    """Return a list or an array as a tensor on `device`."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def start_download(tensor: Tensor) -> Callable[[], list[Any]]:
    """Return a function that waits for `tensor` alone, and returns it as a list."""
    if not tensor.is_cuda:
        return tensor.tolist
    copy = tensor.to("cpu", non_blocking=True)
    copy_event = torch.cuda.current_stream().record_event()

    def wait_for_copy() -> list[Any]:
        copy_event.synchronize()
        return copy.tolist()

    return wait_for_copy
