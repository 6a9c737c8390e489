"""The tasks that exist, and how one is found."""

from typing import Any

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.registry import Registry
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.classification import Classification
from leakgauge_models.tasks.language_modelling import LanguageModelling
from leakgauge_models.tasks.regression import Regression

TASKS = Registry[type[Task]]([LanguageModelling, Classification, Regression])


def task_named(name: str) -> type[Task]:
    """The task with this name, as --task and stored files spell it."""
    for task in TASKS:
        if task.name == name:
            return task
    known = ", ".join(sorted({task.name for task in TASKS}))
    raise LeakgaugeError(f"There is no task {name!r}. Choose from: {known}.")


def announced_task_name(description: Any) -> str | None:
    """The task that a service's DescribeResponse names. None where its other fields show it."""
    return next((task.name for task in TASKS if task.is_announced(description)), None)
