"""Sample a token for every logit row of a batch, with one synchronization with the device."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from llm_mob_local.errors import UserError
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.engines.torch.attention.base import concatenate_ranges
from llm_mob_local.llm.engines.torch.scheduler import Batch
from llm_mob_local.llm.engines.transfers import start_download, upload_tensor
from llm_mob_local.llm.runtime import Runtime

_NOT_FINITE = -1


def check_finite(values: Tensor, runtime: Runtime) -> None:
    if not values.sum().isfinite():
        raise _build_overflow_error(runtime)


class Sampler:
    def __init__(self, processor: GrammarLogitsProcessor, runtime: Runtime) -> None:
        self._processor = processor
        self._runtime = runtime

    def start_sampling(self, batch: Batch, logits: Tensor) -> Callable[[], list[int]]:
        """Queue the work on the device. The returned function waits for the tokens."""
        self._processor.add_requests(batch.constraints)
        token_counts, logit_counts = batch.extend.token_counts, batch.logit_counts
        output_counts = np.minimum(token_counts, batch.output_lengths)
        token_rows = concatenate_ranges(token_counts.cumsum() - output_counts, output_counts)
        output_tokens = np.array(batch.tokens)[token_rows]

        def locate_last_tokens(counts: np.ndarray) -> list[np.ndarray]:
            lengths = concatenate_ranges(batch.output_lengths - counts + 1, counts)
            return [batch.indices.repeat(counts), lengths]

        outputs = np.stack([*locate_last_tokens(output_counts), output_tokens])
        indices, lengths, tokens = upload_tensor(outputs, logits.device)
        self._processor.advance_states(indices, lengths, tokens, int(output_counts.max()))
        indices, lengths = upload_tensor(np.stack(locate_last_tokens(logit_counts)), logits.device)
        best = self._processor.process_logits(logits.float(), indices, lengths).max(dim=1)
        download = start_download(best.indices.masked_fill_(~best.values.isfinite(), _NOT_FINITE))

        def wait_for_tokens() -> list[int]:
            if _NOT_FINITE in (sampled := download()):
                raise _build_overflow_error(self._runtime)
            return sampled

        return wait_for_tokens


def _build_overflow_error(runtime: Runtime) -> UserError:
    return UserError(
        f"Logits contain NaN or Inf with dtype={runtime.dtype}. Try another --dtype, "
        "or download the model's weights again."
    )
