"""Train a deep baseline with Adam, and stop early on the validation loss."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from llm_mob_local.console.progress import show_progress
from llm_mob_local.data.examples import Example
from llm_mob_local.methods.deep.encoding import Encoding
from llm_mob_local.methods.deep.networks import Network
from llm_mob_local.methods.deep.sizes import NetworkSize

LEARNING_RATE = 1e-3
EARLY_STOPPING_EPOCHS = 3  # epochs
MAX_EPOCHS = 50
_BATCHES_PER_SORT = 16  # batches


class _EncodedExamples:
    """Examples as tensors. Their true places must be in the encoding's vocabulary."""

    def __init__(self, encoding: Encoding, examples: Sequence[Example], device: str) -> None:
        self._device = device
        self._windows = encoding.encode_windows([example.question for example in examples])
        answers = encoding.encode([example.stay for example in examples])
        self._labels = answers.codes["place"].to(device) - 1
        self._positions = answers.positions.to(device)

    def __len__(self) -> int:
        return len(self._labels)

    def iterate_batches(self, size: int) -> Iterator[Tensor]:
        """Yield index batches in random order, grouped by window length to reduce padding."""
        batches = [
            batch
            for part in torch.randperm(len(self)).split(size * _BATCHES_PER_SORT)
            for batch in part[self._windows.lengths[part].argsort(stable=True)].split(size)
        ]
        return (batches[index] for index in torch.randperm(len(batches)))

    def compute_losses(self, network: Network, indices: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the mean cross-entropy of the places, and the auxiliary loss."""
        summary = network(self._windows.get_batch(indices, self._device))
        loss = nn.functional.cross_entropy(network.places(summary), self._labels[indices])
        return loss, network.compute_auxiliary_loss(summary, self._positions[indices])


def train_network(
    build_network: Callable[[Encoding, NetworkSize], Network],
    encoding: Encoding,
    size: NetworkSize,
    *splits: Sequence[Example],
    device: str,
    seed: int,
) -> Network:
    """Return a trained network. `splits` are the training and the validation examples."""
    training, validation = (_EncodedExamples(encoding, part, device) for part in splits)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = build_network(encoding, size).to(device)
        _fit_network(network, training, validation, size.batch)
    return network.cpu().double().eval()  # in 64 bits, no probability depends on its batch


def _fit_network(
    network: Network, training: _EncodedExamples, validation: _EncodedExamples, batch_size: int
) -> None:
    """Train in place, ending with the moving average that had the lowest validation loss."""
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    decay = max(0, 1 - batch_size / len(training))
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay))
    best_loss, best_epoch, best_state = torch.inf, 0, deepcopy(network.state_dict())
    with show_progress(desc="Training", unit=" epochs") as bar:
        for epoch in range(MAX_EPOCHS):
            network.train()
            for indices in training.iterate_batches(batch_size):
                loss, auxiliary_loss = training.compute_losses(network, indices)
                optimizer.zero_grad()
                (loss + auxiliary_loss).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
                optimizer.step()
                average.update_parameters(network)
            if (
                validation_loss := _compute_mean_loss(cast(Network, average.module), validation)
            ) < best_loss:
                best_loss, best_epoch, best_state = (
                    validation_loss,
                    epoch,
                    deepcopy(average.module.state_dict()),
                )
            bar.set_postfix(loss=f"{best_loss:.3f}", refresh=False)
            bar.update()
            if epoch - best_epoch == EARLY_STOPPING_EPOCHS:
                break
    network.load_state_dict(best_state)


@torch.no_grad()
def _compute_mean_loss(network: Network, validation: _EncodedExamples) -> float:
    network.eval()
    total = sum(
        len(part) * float(validation.compute_losses(network, part)[0])
        for part in validation.iterate_batches(256)
    )
    return total / len(validation)
