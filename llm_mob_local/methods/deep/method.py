"""The deep baselines as methods: fit a network, and rank places by its probabilities."""

from collections.abc import Iterator, Sequence
from itertools import batched
from random import Random
from typing import Literal

from llm_mob_local.data.examples import Example, Examples
from llm_mob_local.data.questions import Question, Window, group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.llm.options import DeviceType
from llm_mob_local.methods.base import Answer, BaseMethod, SeedSettings
from llm_mob_local.methods.deep.sizes import SIZES
from llm_mob_local.options import option

MAX_STAYS = 64
MAX_EXAMPLES = 100_000
MEDIUM_SIZE_MIN_EXAMPLES = 20_000
_PREDICT_BATCH_SIZE = 256


class DeepSettings(SeedSettings, frozen=True):
    size: Literal["auto", "small", "medium", "large"] = option("auto", "auto follows the data.")
    device: DeviceType = option("auto", "auto takes a GPU where there is one.")


class DeepBaseline(BaseMethod):
    summary = "A neural network from the literature, trained on this data."
    Settings = DeepSettings
    answer_version = 1
    trained = True
    can_be_saved = False
    reads_target_time = False
    candidates = "everyone"

    @property
    def window(self) -> Window:
        """The last seven days within the split."""
        return Window(history=0, context=MAX_STAYS)

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        from llm_mob_local.llm.hardware import find_device
        from llm_mob_local.methods.deep.encoding import Encoding
        from llm_mob_local.methods.deep.networks import NETWORKS
        from llm_mob_local.methods.deep.training import train_network

        settings, device = self.settings, find_device(self.settings.device)
        self.encoding = Encoding(examples.get_training_table())
        splits = _split_examples(examples, {*self.encoding.places})
        if not all(splits):
            raise UserError(
                f"The training split has too few targets to train {self.name} on. "
                "Add more stays, or use --method habit."
            )
        automatic_size = "small" if len(splits[0]) < MEDIUM_SIZE_MIN_EXAMPLES else "medium"
        size = SIZES[automatic_size if settings.size == "auto" else settings.size]
        self.usage.network = size._asdict()
        self.usage.hardware |= {"device": device.name}
        sampled_splits = (
            Random(settings.seed).sample(split, min(len(split), MAX_EXAMPLES)) for split in splits
        )
        self.network = train_network(
            NETWORKS[self.name],
            self.encoding,
            size,
            *sampled_splits,
            device=device.type,
            seed=settings.seed,
        )

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        places = self.encoding.places.tolist()
        for batch in batched(questions, _PREDICT_BATCH_SIZE, strict=False):
            windows = self.encoding.encode_windows(batch)
            top = self.network.predict_probabilities(windows).topk(
                min(self.settings.top_k, len(places))
            )
            rounded = ((top.values * 1e6).floor() / 1e6).tolist()
            for question, codes, probabilities in zip(
                batch, top.indices.tolist(), rounded, strict=True
            ):
                ranking, past = [places[code] for code in codes], question.past
                visits = sum(stay.place == ranking[0] for stay in past)
                reason = f"Place {ranking[0]} has {visits} of the {len(past)} stays read."
                yield Answer(question.id, ranking, reason, probabilities)

    def close(self) -> None:
        for attribute in "encoding", "network":
            vars(self).pop(attribute, None)


class Lstm(DeepBaseline):
    name = "lstm"


class LstmAttention(DeepBaseline):
    name = "lstm-attn"


class DeepMove(DeepBaseline):
    name = "deepmove"


class MobTcast(DeepBaseline):
    name = "mobtcast"


class Mhsa(DeepBaseline):
    name = "mhsa"


def _split_examples(examples: Examples, places: set[Id]) -> tuple[list[Example], list[Example]]:
    """Return the training and the early-stopping examples, among those whose place is in `places`.

    The latter are the validation split's. If that is unreadable or has none, they are the last
    fifth of each user's training targets.
    """
    training, validation = (
        [
            example
            for example in examples.build_target_examples(split)
            if example.stay.place in places
        ]
        for split in ("train", "valid")
    )
    if validation:
        return training, validation
    earlier = []
    for user_examples in group_by_key(training, lambda example: example.question.user_id).values():
        split_index = round(0.8 * len(user_examples))
        earlier += user_examples[:split_index]
        validation += user_examples[split_index:]
    return earlier, validation
