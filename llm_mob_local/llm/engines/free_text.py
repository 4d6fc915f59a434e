"""A free text's regular expression as a table of token transitions, compiled by Outlines."""

from threading import Lock

import numpy as np
from numpy.typing import NDArray
from outlines_core import Index, Vocabulary

from llm_mob_local.llm.tokenizer import Tokenizer

BANNED = -1


class FreeTextCompiler:
    def __init__(self, tokenizer: Tokenizer, vocabulary_size: int) -> None:
        """`vocabulary_size` is the number of logits, which may exceed the tokenizer's size."""
        self.vocabulary_size = vocabulary_size
        # `PartialAnswer` detects the end, so Outlines gets an EOS token outside the vocabulary.
        self._vocabulary = Vocabulary(vocabulary_size, tokenizer.build_vocabulary(vocabulary_size))
        self._tables: dict[str, NDArray[np.int16]] = {}
        self._lock = Lock()

    def compile_regex(self, regex: str | None) -> NDArray[np.int16]:
        """Return [states, vocabulary_size]: the state after each token, or `BANNED`.

        State 0 is the initial one. A final state allows every token, and does not change. For None,
        the only state is final.
        """
        if regex is None:
            return np.zeros((1, self.vocabulary_size), dtype=np.int16)
        with self._lock:
            if regex not in self._tables:
                self._tables[regex] = self._build_table(Index(regex, self._vocabulary))
            return self._tables[regex]

    def _build_table(self, index: Index) -> NDArray[np.int16]:
        transitions = index.get_transitions()
        states = dict.fromkeys([index.get_initial_state(), *transitions])
        rows = {state: row for row, state in enumerate(states)}
        table = np.full((len(rows), self.vocabulary_size + 1), BANNED, dtype=np.int16)
        for state, successors in transitions.items():
            if index.is_final_state(state):
                table[rows[state]] = rows[state]
            else:
                table[rows[state], [*successors]] = [*map(rows.__getitem__, successors.values())]
        return table[:, :-1]
