"""The five networks. Each encodes a window as one vector, followed by a softmax over places."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors
from torch import Tensor, nn

from llm_mob_local.methods.deep.encoding import UNKNOWN, Batch, Encoding, Windows
from llm_mob_local.methods.deep.sizes import NetworkSize

DROPOUT = 0.2
PLACE_MASK_RATE = 0.15
HEADS = 8
TIME_FIELDS = ("hour", "quarter", "weekday")
TRAJECTORY_DAYS = 2
SIMILAR_USERS = 8


def create_embedding(count: int, width: int, unknown: int | None = UNKNOWN) -> nn.Embedding:
    """Return an embedding scaled by 1/sqrt(`width`), so that updates soon dominate its noise."""
    layer = nn.Embedding(count, width, padding_idx=unknown)
    layer.weight.data *= width**-0.5
    return layer


class StayEmbedding(nn.Module):
    """The sum of the embeddings of those `fields` that the data has: [windows, stays, width]."""

    def __init__(self, encoding: Encoding, fields: Sequence[str], width: int) -> None:
        super().__init__()
        self.fields = nn.ModuleDict(
            {
                name: create_embedding(
                    count, width, UNKNOWN if name in ("place", "category") else None
                )
                for name, count in encoding.code_counts.items()
                if name in fields
            }
        )
        self.scale, self.dropout = width**0.5, nn.Dropout(DROPOUT)

    def forward(self, batch: Batch) -> Tensor:
        places = batch.codes["place"]
        if self.training:  # later stays are often at unknown places, which training ones never are
            places = places.masked_fill(torch.rand_like(places.float()) < PLACE_MASK_RATE, UNKNOWN)
        codes = batch.codes | {"place": places}
        total = sum(layer(codes[name]) for name, layer in self.fields.items())
        return torch.as_tensor(self.dropout(self.scale * total))


class Transformer(nn.Module):
    """A causal encoder, with sinusoidal positions: [windows, stays, width] in and out."""

    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                size.width, HEADS, size.feed_forward, 0, "gelu", batch_first=True
            )
            for _ in range(size.layers)
        )
        rates = torch.exp(torch.arange(0, size.width, 2) * -math.log(10_000) / size.width)
        self.rates = nn.Buffer(rates)

    def forward(self, states: Tensor) -> Tensor:
        count = states.shape[1]
        angles = torch.arange(count, device=states.device)[:, None] * self.rates
        states = states + torch.cat([angles.sin(), angles.cos()], dim=1)
        causal_mask = nn.Transformer.generate_square_subsequent_mask(
            count, states.device, states.dtype
        )
        for layer in self.layers:
            states = layer(states, causal_mask, is_causal=True)
        return states


def build_length_mask(ends: Tensor, count: int) -> Tensor:
    """Return [windows, count]: whether each position is less than its window's entry in `ends`."""
    return torch.arange(count, device=ends.device) < ends[:, None]


def gather_last_states(states: Tensor, lengths: Tensor) -> Tensor:
    """Return each window's last state: [windows, stays, width] → [windows, width]."""
    return states[torch.arange(len(states), device=states.device), lengths - 1]


def attend(query: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
    """Attend from [windows, width] to [windows, stays, width]. An empty `mask` row gives 0."""
    scores = torch.einsum("wd,wsd->ws", query, memory) * query.shape[1] ** -0.5
    weights = scores.masked_fill(~mask, -1e9).softmax(dim=1).masked_fill(~mask, 0)
    return torch.einsum("ws,wsd->wd", weights, memory)


class Network(nn.Module):
    """The base class of the baselines. `forward` returns [windows, width]."""

    def __init__(self, encoding: Encoding, width: int) -> None:
        super().__init__()
        self.places = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, len(encoding.places)))

    def compute_auxiliary_loss(self, summary: Tensor, positions: Tensor) -> Tensor | float:
        """Return the loss of any auxiliary task. `positions` are the targets' coordinates."""
        return 0.0

    @torch.no_grad()
    def predict_probabilities(self, windows: Windows) -> Tensor:
        """Return the probabilities [windows, places]."""
        batch = windows.get_batch(slice(None), "cpu")
        summary = self(batch._replace(positions=batch.positions.double()))
        return torch.softmax(self.places(summary), dim=1)


class Lstm(Network):
    def __init__(self, encoding: Encoding, size: NetworkSize) -> None:
        super().__init__(encoding, 2 * size.width)
        self.stays = StayEmbedding(encoding, ("place", *TIME_FIELDS, "duration"), size.width)
        self.lstm = nn.LSTM(size.width, 2 * size.width, batch_first=True)

    def forward(self, batch: Batch) -> Tensor:
        states, _ = self.lstm(self.stays(batch))
        return gather_last_states(states, batch.lengths)


class LstmAttention(Lstm):
    def __init__(self, encoding: Encoding, size: NetworkSize) -> None:
        super().__init__(encoding, size)
        width = 2 * size.width
        self.query = nn.Linear(width, width)
        self.join = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh())

    def forward(self, batch: Batch) -> Tensor:
        states, _ = self.lstm(self.stays(batch))
        state = gather_last_states(states, batch.lengths)
        attended = attend(
            self.query(state), states, build_length_mask(batch.lengths - 1, states.shape[1])
        )
        joined: Tensor = state + self.join(torch.cat([state, attended], dim=1))
        return joined


class DeepMove(Network):
    def __init__(self, encoding: Encoding, size: NetworkSize) -> None:
        super().__init__(encoding, 5 * size.width)
        self.stays = StayEmbedding(encoding, ("place", *TIME_FIELDS), size.width)
        self.older = nn.GRU(size.width, 2 * size.width, batch_first=True)
        self.latest = nn.GRU(size.width, 2 * size.width, batch_first=True)
        self.users = create_embedding(len(encoding.users) + 1, size.width)

    def forward(self, batch: Batch) -> Tensor:
        stays, count = self.stays(batch), batch.days.shape[1]
        is_old = (
            batch.days <= gather_last_states(batch.days, batch.lengths)[:, None] - TRAJECTORY_DAYS
        )
        trajectory_starts = (is_old & build_length_mask(batch.lengths, count)).sum(dim=1)
        lengths = batch.lengths - trajectory_starts
        indices = trajectory_starts[:, None] + torch.arange(int(lengths.max()), device=stays.device)
        latest, _ = self.latest(
            stays.take_along_dim(indices.clamp(max=count - 1)[..., None], dim=1)
        )
        older, _ = self.older(stays)
        state = gather_last_states(latest, lengths)
        attended = attend(state, older, build_length_mask(trajectory_starts, count))
        return torch.cat([state, attended, self.users(batch.users)], dim=1)


class MobTcast(Network):
    def __init__(self, encoding: Encoding, size: NetworkSize) -> None:
        super().__init__(encoding, 2 * size.width)
        self.stays = StayEmbedding(encoding, ("place", "category", *TIME_FIELDS), size.width)
        self.transformer = Transformer(size)
        self.users = create_embedding(len(encoding.users) + 1, size.width)
        self.similar = nn.Buffer(_find_similar_users(encoding))
        self.where = nn.Linear(2, size.width) if encoding.has_coordinates else None
        self.next_position = nn.Linear(2 * size.width, 2)

    def forward(self, batch: Batch) -> Tensor:
        stays = self.stays(batch) + (self.where(batch.positions) if self.where else 0)
        state = gather_last_states(self.transformer(stays), batch.lengths)
        similar = self.similar[batch.users]
        return torch.cat([state, attend(state, self.users(similar), similar > 0)], dim=1)

    def compute_auxiliary_loss(self, summary: Tensor, positions: Tensor) -> Tensor:
        errors = torch.where(
            positions.isfinite(), self.next_position(summary) - positions.nan_to_num(), 0
        )
        return nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors))


class Mhsa(Network):
    def __init__(self, encoding: Encoding, size: NetworkSize) -> None:
        super().__init__(encoding, size.width)
        self.stays = StayEmbedding(encoding, ("place", *TIME_FIELDS, "duration"), size.width)
        self.transformer = Transformer(size)
        self.users = create_embedding(len(encoding.users) + 1, size.width)

    def forward(self, batch: Batch) -> Tensor:
        state = gather_last_states(self.transformer(self.stays(batch)), batch.lengths)
        joined: Tensor = state + self.users(batch.users)
        return joined


def _find_similar_users(encoding: Encoding) -> Tensor:
    """Return [users, 1 + SIMILAR_USERS]: each user, then the nearest by cosine of visit counts.

    A neighbor with no place in common is replaced by 0.
    """
    visits = encoding.visits
    counts = csr_array((np.ones(len(visits[0])), [codes.numpy() for codes in visits]))[:, 1:]
    neighbor_count = min(SIMILAR_USERS, counts.shape[0] - 1)
    distances, others = (
        NearestNeighbors(n_neighbors=neighbor_count, metric="cosine").fit(counts).kneighbors()
    )
    return torch.tensor(
        np.column_stack([np.arange(len(others)), np.where(distances < 1, others, 0)])
    )


NETWORKS: dict[str, Callable[[Encoding, NetworkSize], Network]] = {
    "lstm": Lstm,
    "lstm-attn": LstmAttention,
    "deepmove": DeepMove,
    "mobtcast": MobTcast,
    "mhsa": Mhsa,
}
