"""Ways to train a model: a built-in recipe, clones of a model, or a function."""

from leakgauge_models.training.base import Trainer
from leakgauge_models.training.built_in import RecipeTrainer
from leakgauge_models.training.choice import TrainerChoice
from leakgauge_models.training.clone_trainer import CloneTrainer
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.recipe import Recipe, resolve_recipe
