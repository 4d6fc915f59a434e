"""The grammar and the temperature, applied to a batch of logits without reading from the device.

After `process_logits`, a row's argmax is its sampled token. Every engine decodes greedily from
there, so an answer depends neither on the engine, nor on the batch, nor on draft tokens.

A request has an index below `capacity`. Its state after `length` output tokens is a vector: the
free text's state, then for each choice the number of its tokens matched in the current pick, or
`_PICKED`. The initial state is all zeros. States are stored by length, so a rejected draft needs
no rollback: the accepted token overwrites it.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from llm_mob_local.llm.engines.free_text import BANNED, FreeTextCompiler
from llm_mob_local.llm.engines.generation import END, Constraint
from llm_mob_local.llm.engines.transfers import upload_tensor

_PICKED = -1
_PICKS_ROW = 0  # of the transition table: it bans every token
_NOISE_OFFSETS = 1 << 22
_NOISE_STRIDE = 2_592_223  # odd, so that no two lengths of one request share an offset


class GrammarLogitsProcessor:
    @torch.inference_mode()
    def __init__(self, compiler: FreeTextCompiler, capacity: int, device: torch.device) -> None:
        self._compiler = compiler
        self._device = device
        self._first_rows: dict[str | None, int] = {}
        self._uses_noise = False

        def create_table(*shape: int, value: int = 0, dtype: torch.dtype = torch.long) -> Tensor:
            return torch.full(shape, value, dtype=dtype, device=device)

        # All regexes' states. The extra column takes the scatter of `END`.
        columns = compiler.vocabulary_size + 1
        self._transitions = create_table(1, columns, value=BANNED, dtype=torch.int16)
        self._banned = self._transitions == BANNED
        # By request. These grow to fit the largest constraint.
        self._choice_tokens = create_table(capacity, 1, 1, 1, value=END, dtype=torch.int32)
        self._slot_types = create_table(capacity, 1)
        self._states = create_table(capacity, 1, 2, dtype=torch.int16)
        self._first_row = create_table(capacity)
        self._seed = create_table(capacity)
        self._temperature = create_table(capacity, dtype=torch.float32)

    @torch.inference_mode()
    def add_requests(self, constraints: Mapping[int, Constraint]) -> None:
        """Set the constraint of each request index, replacing any previous one."""
        if not constraints:
            return
        indices = self._upload_values([*constraints])
        added = [*constraints.values()]
        choice_tokens = [constraint.choice_tokens for constraint in added]
        slot_types = [constraint.slot_types for constraint in added]
        self._choice_tokens = self._write_rows(self._choice_tokens, indices, choice_tokens, END)
        self._slot_types = self._write_rows(self._slot_types, indices, slot_types, 0)
        state_shape = (
            max(constraint.max_tokens for constraint in added) + 1,
            self._choice_tokens.shape[3] + 1,
        )
        self._states = _grow_rows(self._states, state_shape, 0)
        self._first_row[indices] = self._upload_values(
            [self._add_regex(constraint.regex) for constraint in added]
        )
        self._seed[indices] = self._upload_values(
            [constraint.seed % _NOISE_OFFSETS for constraint in added]
        )
        self._temperature[indices] = self._upload_values(
            [float(constraint.temperature) for constraint in added]
        )
        self._uses_noise |= any(constraint.temperature for constraint in added)

    @torch.inference_mode()
    def advance_states(
        self, indices: Tensor, lengths: Tensor, tokens: Tensor, max_run_length: int
    ) -> None:
        """Consume `tokens` [rows], each the last of its request's first `lengths` output tokens.

        A request may have up to `max_run_length` consecutive rows, and each iteration settles one
        more of them. Rows with a length below 1 are prompt tokens, and change nothing. A token
        that the grammar bans leaves the state as it was.
        """
        lengths = self._clamp_lengths(lengths)
        tokens = tokens.clamp(min=0)
        previous_lengths = (lengths - 1).clamp_(min=0)
        is_output = (lengths > 0)[:, None]
        for _ in range(max_run_length):
            states = self._compute_next_states(
                indices, self._states[indices, previous_lengths], tokens
            )
            self._states[indices, lengths] = states * is_output

    @torch.inference_mode()
    def process_logits(self, logits: Tensor, indices: Tensor, lengths: Tensor) -> Tensor:
        """Change float32 `logits` [rows, vocabulary] in place. Each row predicts the token after
        its request's first `lengths` output tokens, which `advance_states` must have consumed."""
        lengths = self._clamp_lengths(lengths)
        if self._uses_noise:
            offsets = (self._seed[indices] + _NOISE_STRIDE * lengths) % _NOISE_OFFSETS
            logits.addcmul_(self._gumbel_noise[offsets], self._temperature[indices, None])
        states = self._states[indices, lengths]
        slot_types, _, next_tokens = self._get_next_pick_tokens(indices, states[:, 1:])
        rows = torch.where(slot_types == 0, self._first_row[indices] + states[:, 0], _PICKS_ROW)
        banned = self._banned.index_select(0, rows)
        banned.scatter_(1, next_tokens.long() % banned.shape[1], False)
        return logits.masked_fill_(banned[:, :-1], -torch.inf)

    def _get_next_pick_tokens(
        self, indices: Tensor, progress: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's slot type, its depth in that slot, and [rows, choices]: the next
        token of each choice, or `END` for one that is picked or no longer matches."""
        slot_types = self._slot_types[indices, (progress == _PICKED).sum(dim=1)]
        depths = progress.amax(dim=1).clamp_(min=0).long()
        tokens = self._choice_tokens[indices, slot_types, depths]
        return slot_types, depths, tokens.masked_fill_(progress != depths[:, None], END)

    def _compute_next_states(self, indices: Tensor, states: Tensor, tokens: Tensor) -> Tensor:
        text_states, progress = states[:, 0], states[:, 1:]
        slot_types, depths, next_tokens = self._get_next_pick_tokens(indices, progress)
        matched = next_tokens == tokens[:, None]
        next_depths = (depths + 1).clamp_(max=self._choice_tokens.shape[2] - 1)
        finished = matched & (self._choice_tokens[indices, slot_types, next_depths] == END)
        next_pick_progress = progress.clamp(max=0).masked_fill_(finished, _PICKED)
        ends_pick = finished.any(dim=1, keepdim=True)
        progress = torch.where(ends_pick, next_pick_progress, progress + matched)

        # An unsettled row may hold a state of the index's earlier request, with another regex.
        rows = (self._first_row[indices] + text_states).clamp_(max=len(self._transitions) - 1)
        successors = self._transitions[rows, tokens]
        text_states = torch.where(
            (slot_types == 0) & (successors != BANNED), successors, text_states
        )
        return torch.cat([text_states[:, None], progress], dim=1)

    def _clamp_lengths(self, lengths: Tensor) -> Tensor:
        return lengths.long().clamp(0, self._states.shape[1] - 1)

    @cached_property
    def _gumbel_noise(self) -> Tensor:
        """[offsets, vocabulary]: overlapping windows on one sequence of independent draws."""
        size = self._compiler.vocabulary_size
        draws = np.random.default_rng(0).gumbel(size=_NOISE_OFFSETS + size).astype(np.float32)
        return self._upload_values(draws).unfold(0, size, 1)

    def _add_regex(self, regex: str | None) -> int:
        """Return the row of its initial state in the transition table."""
        if regex not in self._first_rows:
            self._first_rows[regex] = len(self._transitions)
            table = pad(
                self._upload_values(self._compiler.compile_regex(regex)), (0, 1), value=BANNED
            )
            self._transitions = torch.cat([self._transitions, table])
            self._banned = self._transitions == BANNED
        return self._first_rows[regex]

    def _write_rows(
        self, table: Tensor, indices: Tensor, rows: Sequence[NDArray[np.int32]], padding: int
    ) -> Tensor:
        """Return `table`, enlarged if necessary, with `rows` at `indices`."""
        row_shape = [max(sizes) for sizes in zip(*(row.shape for row in rows), strict=True)]
        table = _grow_rows(table, row_shape, padding)
        block = np.full((len(rows), *table.shape[1:]), padding, dtype=np.int32)
        for padded_row, row in zip(block, rows, strict=True):
            padded_row[tuple(map(slice, row.shape))] = row
        return table.index_copy_(0, indices, self._upload_values(block).to(table.dtype))

    def _upload_values(self, values: Any) -> Tensor:
        return upload_tensor(values, self._device)


def _grow_rows(table: Tensor, row_shape: Sequence[int], padding: int) -> Tensor:
    missing = [max(0, new - old) for new, old in zip(row_shape, table.shape[1:], strict=True)]
    if not any(missing):
        return table
    return pad(table, [side for size in reversed(missing) for side in (0, size)], value=padding)
