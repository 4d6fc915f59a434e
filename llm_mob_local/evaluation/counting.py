"""Count the places that each target's user has visited, for the chance and ceiling rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.methods.counting import EncodedTargets, Integers


def count_visited_places(
    targets: EncodedTargets, is_known_row: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], Integers]:
    """Return whether each target's true place is a candidate, and its number of candidates.

    The candidates are the places of the user's visible stays, and of the rows in `is_known_row`.
    """
    dataset, codes, place_count = targets.dataset, targets.place_codes, len(targets.places)
    is_known = np.bincount(codes[is_known_row], minlength=place_count) > 0
    is_revisit = dataset.earlier_visits.to_numpy() > 0
    if dataset.past == "training":  # after training, each trajectory is independent
        is_training = (dataset.stays["split"] == "train").to_numpy()
        user_places = pd.Index(targets.encode_users() * place_count + codes)
        offsets = (dataset.positions - dataset.trajectory_starts).to_numpy()
        trajectory_rows = np.arange(len(codes)) - offsets
        is_in_trajectory = pd.Index(trajectory_rows * place_count + codes).duplicated()
        is_in_training = user_places.isin(user_places[is_training])
        is_revisit = np.where(is_training, is_revisit, is_in_trajectory | is_in_training)
    is_new = ~(is_revisit | is_known[codes])
    new_before = is_new.cumsum() - is_new
    history_counts = new_before[targets.history_end_rows] - new_before[targets.user_start_rows]
    context_counts = new_before[targets.rows] - new_before[targets.context_start_rows]
    return ~is_new[targets.rows], is_known.sum() + history_counts + context_counts
