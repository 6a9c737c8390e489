"""Tasks: all that depends on what a model predicts.

No other package asks which task a model has. It asks `spec.task` for the behaviour that it needs.
To add a task, subclass `Task`, override what differs from its defaults, and list it in `TASKS`.
"""

from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_fit import WrongClassOrder
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.classification import Classification
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.language_modelling import LanguageModelling
from leakgauge_models.tasks.model import Gradients, Model
from leakgauge_models.tasks.registry import TASKS, announced_task_name, task_named
from leakgauge_models.tasks.regression import Regression
from leakgauge_models.tasks.spec import ModelSpec
