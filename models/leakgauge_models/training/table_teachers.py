"""Teachers for a table that are not of the student's own type.

A student falls short of its teachers, so clones of the owner's model seldom keep her accuracy. A
small network with a strong penalty often predicts as well as her model, memorises far less, and
trains in a moment. Boosted trees are for the tables that it cannot learn.
"""

import numpy as np

from leakgauge_models.data import Dataset
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.families import BoostedTrees, Networks, Values
from leakgauge_models.training.family_models import FamilyModel, Problem

# With L-BFGS the penalty is on the summed loss, so it counts for less as the records grow.
_NETWORK: Values = {"hidden_layer_sizes": (48,), "alpha": 5.0, "solver": "lbfgs", "max_iter": 100}
_TREES: Values = {
    "max_iter": 70,
    "learning_rate": 0.12,
    "max_depth": 8,
    "min_samples_leaf": 10,
    "l2_regularization": 1.0,
    "max_bins": 63,
}
_RECIPES = {"networks": (Networks.name, _NETWORK), "boosted trees": (BoostedTrees.name, _TREES)}


def table_teacher(distillation: Distillation, data: Dataset, seed: int) -> FamilyModel:
    """Trains one teacher of the kind that the distillation names."""
    family, values = _RECIPES[distillation.teachers]
    problem = Problem(data, distillation.task)
    return FamilyModel.fitted(problem, family, values, np.ones(len(data), bool), seed)
