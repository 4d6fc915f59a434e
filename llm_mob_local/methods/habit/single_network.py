"""What `habit` has in common for start times, days and itineraries."""

from llm_mob_local.methods.base import BaseMethod, SeedSettings
from llm_mob_local.methods.weights import Weights


class SingleNetworkMethod[AnswerType](BaseMethod[AnswerType]):
    """The state is one network's weights, or is empty if there was too little to train on."""

    name = "habit"
    Settings = SeedSettings
    unused_options = frozenset({"top_k"})
    trained = True
    has_state = True

    def __init__(self, settings: SeedSettings) -> None:
        super().__init__(settings)
        self._weights: Weights = {}

    def get_state(self) -> Weights:
        return self._weights

    def load_state(self, state: Weights) -> None:
        self._weights = state
