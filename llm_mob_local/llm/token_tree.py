"""Training texts packed in a trie, so that a model reads each shared prefix once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

ROOT = -1
"""The parent of each text's first token."""


class TokenLabel(NamedTuple):
    """A soft label for the token after `node`. Its loss is -sum(weights * log-probabilities)."""

    node: int
    tokens: list[int]
    weights: list[float]
    is_constrained: bool
    """Whether the softmax is over `tokens` only, as under a grammar, or over the vocabulary."""


class TokenTree:
    """A node is an index into `tokens`, `parents` and `positions`. It follows its parent."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self.labels: list[TokenLabel] = []
        self._children: dict[tuple[int, int], int] = {}

    def add_tokens(self, tokens: Iterable[int], node: int = ROOT) -> int:
        """Append `tokens` after `node`, reusing existing nodes, and return the last node."""
        for token in tokens:
            if (node, token) not in self._children:
                self._children[node, token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(node)
                self.positions.append(0 if node == ROOT else self.positions[node] + 1)
            node = self._children[node, token]
        return node

    def add_text_labels(self, node: int, tokens: Sequence[int], weight: float) -> None:
        """Label each of `tokens`, which follow `node`, against the whole vocabulary."""
        for index, token in enumerate(tokens):
            if index:
                node = self.add_tokens([tokens[index - 1]], node)
            self.labels.append(TokenLabel(node, [token], [weight], is_constrained=False))

    def add_choice_labels(
        self, node: int, weights: Mapping[tuple[int, ...], float], min_share: float = 0.0
    ) -> None:
        """Label a choice among token sequences that follow `node`. None is a prefix of another.

        There is one label wherever the sequences diverge, so the labels' losses sum to the
        cross-entropy of constrained decoding. A branch is left out unless it has more than
        `min_share` of the total weight.
        """
        min_weight = min_share * sum(weights.values())
        pending = [(0, [*weights])]
        while pending:
            depth, choices = pending.pop()
            branches = defaultdict(list)
            branch_weights: dict[int, float] = defaultdict(float)
            for choice in choices:
                branches[choice[depth]].append(choice)
                branch_weights[choice[depth]] += weights[choice]
            if len(branches) > 1:
                fork = self.add_tokens(choices[0][:depth], node)
                self.labels.append(TokenLabel(fork, [*branches], [*branch_weights.values()], True))
            pending += [
                (depth + 1, branch)
                for token, branch in branches.items()
                if len(branch) > 1 and branch_weights[token] > min_weight
            ]

    def iterate_paths(self) -> Iterator[list[int]]:
        """Yield the nodes of each path from the root to a leaf."""
        child_counts = Counter(self.parents)
        for leaf in range(len(self.tokens)):
            if not child_counts[leaf]:
                path = [leaf]
                while self.parents[path[-1]] != ROOT:
                    path.append(self.parents[path[-1]])
                yield path[::-1]
