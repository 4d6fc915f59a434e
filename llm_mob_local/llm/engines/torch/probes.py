"""Compute the logits of each probe's candidate tokens, in rows padded with -inf."""

from collections.abc import Sequence

import torch
from torch import Tensor

from llm_mob_local.llm.requests import Probe

_PADDING_TOKEN = -1


def compute_probe_logits(hidden: Tensor, head: Tensor, probes: Sequence[Probe]) -> Tensor:
    """Return [probes, max candidates] from `hidden` [probes, width] and `head` [vocabulary, width].

    Only the rows of `head` for candidate tokens are multiplied.
    """
    tokens, columns = _pad_candidates(probes).to(head.device).unique(return_inverse=True)
    logits = hidden.float() @ head[tokens].float().T
    return logits.masked_fill(tokens == _PADDING_TOKEN, -torch.inf).gather(1, columns)


def gather_probe_logits(logits: Tensor, probes: Sequence[Probe]) -> Tensor:
    """Return [probes, max candidates] from `logits` [probes, vocabulary]."""
    tokens = _pad_candidates(probes).to(logits.device)
    gathered = logits.gather(1, tokens.clamp(min=0)).float()
    return gathered.masked_fill(tokens == _PADDING_TOKEN, -torch.inf)


def remove_padding(logits: Tensor, probes: Sequence[Probe]) -> list[list[float]]:
    return [row[: len(probe.tokens)] for row, probe in zip(logits.tolist(), probes, strict=True)]


def _pad_candidates(probes: Sequence[Probe]) -> Tensor:
    width = max(len(probe.tokens) for probe in probes)
    return torch.tensor(
        [[*probe.tokens] + [_PADDING_TOKEN] * (width - len(probe.tokens)) for probe in probes]
    )
