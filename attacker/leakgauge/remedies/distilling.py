"""The options of distillation for an estimator, a Booster or a training function."""

from typing import NamedTuple

from leakgauge.audits.judge.class_weights import CLASS_WEIGHTS
from leakgauge.remedies import estimators
from leakgauge.remedies.estimates import has_rare_class
from leakgauge.remedies.estimators import Settings
from leakgauge.remedies.options import Ladder, Option, rounded
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import Runtime
from leakgauge_models.tasks import Task
from leakgauge_models.training.distillation import SHARP, Distillation

_MOST_COPIES = 20
_FEW_COPIES = 4  # for a student whose time grows with its records, or faster
_ENOUGH_RECORDS = 40_000  # with many members, fewer copies of each give as many
_SAMPLED = 2  # each tree of a forest draws this many new records for each member
_MOST_ROUNDS = 200
_HIGHEST_RATE = 0.3
_OWN_WEIGHTS = {"class_weight": None, "scale_pos_weight": 1, "is_unbalance": False}


class _Student(NamedTuple):
    """How a kind of model learns best from labels that are drawn at random."""

    settings: Settings
    copies: int = _FEW_COPIES
    sharpness: float = 1.25  # a student is less sure than its teachers
    tilt: float = 0.0
    # Sharp labels draw fewer wrong ones, so a booster learns the classes' borders more exactly.
    learns_sharp_labels: bool = False
    shuffled: float = 0.0  # in a stronger option that comes first


def of_model(runtime: Runtime, members: Dataset, task: Task) -> Ladder:
    """The options for an estimator or a Booster."""
    learners = estimators.learning_parts(runtime)
    current = [estimators.settings_of(learner.estimator) for learner in learners]
    if not members.kind.suits_families or any(map(_predicts_quantile, current)):
        return _of_clones(members)
    # The learners of an ensemble share their new records, so the slowest sets the number.
    copies = min(_student(settings, len(members)).copies for settings in current)
    students = [_student(settings, len(members), copies) for settings in current]
    settings = {
        learner.prefix + name: value
        for learner, student in zip(learners, students, strict=True)
        for name, value in student.settings.items()
    }
    return _of_table_teachers(students[0]._replace(settings=settings, copies=copies), members, task)


def of_function(members: Dataset, task: Task) -> Ladder:
    """The options for a training function, of whose model nothing is known."""
    if not members.kind.suits_families:
        return _of_clones(members)
    # Its model may fit each drawn label exactly, and sharper probabilities draw fewer wrong ones.
    student = _Student({}, sharpness=2.0)
    return [*_of_table_teachers(student, members, task), *_of_clones(members)]


def _of_table_teachers(student: _Student, members: Dataset, task: Task) -> Ladder:
    if not members.kind.makes_new_records(members):
        return []
    distillation = Distillation().changed(copies=student.copies, task=task.name)
    if task.scores_classes:
        tilt = student.tilt if has_rare_class(members.y) else 0.0
        distillation = distillation.changed(sharpness=student.sharpness, tilt=tilt)
    drops_weights = any(key.endswith(CLASS_WEIGHTS) for key in student.settings)
    weighting = "no" if drops_weights else ""
    rungs = [distillation.changed(teachers=name) for name in ("networks", "boosted trees")]
    if student.shuffled:
        rungs.insert(0, rungs[0].changed(shuffled=student.shuffled))
    if student.learns_sharp_labels and task.scores_classes:
        rungs.insert(1, rungs[0].changed(sharpness=SHARP))
    return [Option(student.settings, weighting, rung) for rung in rungs]


def _of_clones(members: Dataset) -> Ladder:
    if not members.kind.makes_new_records(members):
        return []
    return [Option(distillation=Distillation(folds=3, copies=2, sharpness=2.0))]


def _predicts_quantile(current: Settings) -> bool:
    """Teachers of another type would teach it the mean, and R² would not show the harm."""
    losses = (str(current.get(name)).lower() for name in ("loss", "objective", "loss_function"))
    is_quantile_regressor = current.get("quantile") is not None and "loss" not in current
    return is_quantile_regressor or any("quantile" in loss for loss in losses)


def _student(current: Settings, records: int, most_copies: int = _MOST_COPIES) -> _Student:
    """Gives the student for a learner with these settings."""
    copies = min(most_copies, max(_FEW_COPIES, round(_ENOUGH_RECORDS / records)))
    if estimators.is_forest(current):
        settings = {"max_samples": rounded(min(1, _SAMPLED / copies)), **_leaves(current, 3)}
        if not current["bootstrap"]:
            settings["bootstrap"] = True
        settings |= _without_weights(current)
        # A forest learns where new records are dense, and so where a rare class's members are.
        return _Student(settings, copies, sharpness=1.5, tilt=0.2, shuffled=0.3)
    # Only boosting with a penalty is of the kind that sorts values into bins, and so is fast.
    penalty = next((name for name in estimators.PENALTY_SETTINGS if name in current), None)
    if penalty and estimators.is_boosting(current):
        settings = (
            _at_least(current, penalty, 30.0) | _fewer_rounds(current) | _without_weights(current)
        )
        if estimators.is_of_catboost(current):
            settings |= _quicker_catboost(current)
        return _Student(settings, copies, sharpness=1.2, tilt=0.15, learns_sharp_labels=True)
    settings = _leaves(current, 20) | _at_least(current, "n_neighbors", 30)
    return _Student(settings, 2 if "kernel" in current else _FEW_COPIES)


def _fewer_rounds(current: Settings) -> Settings:
    """Many rounds on so many records would take too long, so it takes fewer and longer steps."""
    name = next(name for name in estimators.ROUND_SETTINGS if name in current)
    rounds = current[name] or 0
    if rounds <= _MOST_ROUNDS:
        return {}
    rate = float(current["learning_rate"] or _HIGHEST_RATE)
    higher = min(_HIGHEST_RATE, rate * rounds / _MOST_ROUNDS)
    return {name: _MOST_ROUNDS, "learning_rate": rounded(max(rate, higher))}


def _quicker_catboost(current: Settings) -> Settings:
    """Its tables of counts and its repeated steps for each leaf take most of a student's time."""
    return {"leaf_estimation_iterations": 1} | estimators.one_hot_categories(current)


def _leaves(current: Settings, size: int) -> Settings:
    """Leaves must be large enough to average the drawn labels."""
    name = next((name for name in estimators.LEAF_SETTINGS if name in current), None)
    is_share = name is not None and 0 < (current[name] or 1) < 1
    return {} if name is None or is_share else _at_least(current, name, size)


def _at_least(current: Settings, name: str, least: float) -> Settings:
    return {name: least} if name in current and float(current[name] or 0) < least else {}


def _without_weights(current: Settings) -> Settings:
    """Trees that fit each member mostly undo weights on classes, and a student would not."""
    return {
        name: plain
        for name, plain in _OWN_WEIGHTS.items()
        if current.get(name) not in (None, plain, str(plain))
    }
