"""Ways to train models like the target. Each is a `Trainer`, and `TrainerChoice` picks one.

- `built_in`: a built-in network, by a `Recipe`. `recipe_training` follows that, with `loop`.
- `clone_trainer`: clones of the owner's estimator or Booster.
- `ebm_trainer`: a differentially private EBM, in place of a table's estimator or Booster.
- `function_trainer`: the owner's own training function.
- `own_modules`: the owner's torch architecture, by a recipe that is assumed.
- `fine_tuning`: a pretrained text model, also by a recipe that is assumed.
- `heads`: a cheap stand-in for those two, on the features that `frozen_bases` gives.
- `family_trainer`: one of the scikit-learn `families`, for a table model whose recipe is unknown.

All but the first and `heads` share `external`.
"""

from leakgauge_models.training.base import Trainer
from leakgauge_models.training.built_in import RecipeTrainer
from leakgauge_models.training.choice import TrainerChoice
from leakgauge_models.training.clone_trainer import CloneTrainer
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.recipe import Recipe, resolve_recipe
