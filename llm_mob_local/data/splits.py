"""The names of the splits, and the options that define the targets in a split.

This module does not import pandas, so the command line can use it at startup.
"""

from typing import Literal

SPLITS = ("train", "valid", "test")
"""In chronological order."""

Task = Literal["next-place", "start-time", "days"]
"""The value of `--task`, which selects what a method predicts."""

TargetRule = Literal["paper", "loose", "trajectories", "trails", "trails-sample", "trails-by-time"]
"""The value of `--targets`, which selects the stays to predict."""

RANDOM_SPLIT_RULES = ("trails", "trails-sample")
"""The only rules under which a question's past may contain stays from after its target."""
TRAIL_RULES = (*RANDOM_SPLIT_RULES, "trails-by-time")
TRAJECTORY_RULES = ("trajectories", *TRAIL_RULES)
"""The rules whose targets end a trajectory, and whose methods are fitted on training only."""

PastScope = Literal["all", "training"]
"""The value of `--past`, which selects the earlier stays that a question may contain."""
