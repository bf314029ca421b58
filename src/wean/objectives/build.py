"""From the setting --objective to an objective."""

from wean.objectives.base import Objective
from wean.objectives.distill import Distill
from wean.objectives.document import Document
from wean.objectives.match import Match
from wean.setting_types import load_user_callable
from wean.settings import ObjectiveSettings

_BUILT_IN = {"completion": Objective, "distill": Distill, "match": Match, "document": Document}


def build_objective(settings: ObjectiveSettings) -> Objective:
    chosen = settings.objective
    if isinstance(chosen, str) and chosen in _BUILT_IN:
        return _BUILT_IN[chosen]()
    return Objective(load_user_callable(chosen, "model", "batch", "progress"))
