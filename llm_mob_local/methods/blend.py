"""`blend`: the models of `habit` and `rank`, combined by one calibrator."""

from llm_mob_local.methods.calibrated import CalibratedMethod
from llm_mob_local.methods.habit.method import HabitModel, NewOnlySettings
from llm_mob_local.methods.rank.method import RankSettings, TimelineModel


class BlendSettings(NewOnlySettings, RankSettings, frozen=True):
    pass


class Blend(CalibratedMethod):
    name = "blend"
    summary = "Joins the probabilities of a language model and of a network trained on habits."
    Settings = BlendSettings
    answer_version = 2
    trained = True
    candidates = "everyone"

    def __init__(self, settings: BlendSettings) -> None:
        timeline_model = TimelineModel(settings)
        super().__init__(timeline_model.settings, [HabitModel(settings.seed), timeline_model])
        self.new_only = settings.new
