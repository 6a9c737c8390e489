"""The remedies for scikit-learn's estimators and for Boosters: their own regularisation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from leakgauge.remedies.options import Ladder, Option, rounded
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import Runtime
from leakgauge_models.runtimes.boosters.base import ROUNDS, BoosterRuntime
from leakgauge_models.runtimes.estimators.clones import without_early_stopping
from leakgauge_models.runtimes.estimators.learners import Learner, learners_of, settled
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime

Settings = dict[str, Any]
_SAMPLED = (0.02, 0.035, 0.05, 0.08, 0.12, 0.18, 0.27, 0.4, 0.6)  # of the records, by each tree
_LEAVES = (200, 100, 50, 25, 12, 6, 3)  # records, for 2,000 members
_FACTORS = (1000, 300, 100, 30, 10, 3)  # on a penalty
_SHORTER = (0.05, 0.1, 0.2, 0.35, 0.6)  # of the rounds or epochs
_LEAF_SETTINGS = ("min_samples_leaf", "min_data_in_leaf", "min_child_samples")
_ROUND_SETTINGS = (ROUNDS, "n_estimators", "max_iter")
_RARE = 0.7  # of an even share
_WEIGHTINGS = {0.5: "strong", 0.25: "mild", 0: ""}  # by the power of a class's share


def ladders_for(runtime: Runtime, members: Dataset, has_classes: bool) -> list[Ladder]:
    """The ladders for a model. Where classes are uneven, also with weights on the rare ones."""
    learners = _learners(runtime)
    kinds = [[*_ladders(each.estimator, len(members))] for each in learners]
    if not any(kinds):
        names = " and ".join(type(each.estimator).__name__ for each in learners)
        raise LeakgaugeError(
            f"{names} has no setting that harden knows how to tighten. Use a kind of model that "
            "has a penalty, such as Ridge, and give it with --like."
        )
    shares = np.bincount(members.y, minlength=len(members.classes)) / len(members)
    is_uneven = has_classes and shares[shares > 0].min() < _RARE / np.count_nonzero(shares)
    ladders: list[Ladder] = []
    # The learners of an ensemble are tightened together.
    for number, together in enumerate(zip_longest(*kinds, fillvalue=())):
        for power in (0.5, 0.25, 0)[:: 1 if number == 0 else 2] if is_uneven else (0,):
            weights = [_weights(each, shares, power) if power else {} for each in learners]
            if not power or any(weights):
                ladders.append(_joined(learners, together, weights, _WEIGHTINGS[power]))
    return ladders


def _learners(runtime: Runtime) -> list[Learner]:
    if isinstance(runtime, EstimatorRuntime):
        learners = learners_of(runtime.estimator)
        # "Fewer rounds" are fewer than early stopping kept, and not than it was allowed.
        kept = without_early_stopping(settled(runtime.estimator))
        own = {key.rpartition("__")[2]: value for key, value in kept.items()}
        if own:
            learners[0].estimator.set_params(**own)
        return learners
    return [Learner("", runtime, [])]


def _settings_of(learner: Any) -> Settings:
    if isinstance(learner, BoosterRuntime):
        return learner.settings() | {ROUNDS: learner.rounds}
    return dict(learner.get_params(deep=False)) if hasattr(learner, "get_params") else {}


def _joined(
    learners: Sequence[Learner],
    ladders: Sequence[Sequence[Settings]],
    weights: Sequence[Settings],
    weighting: str,
) -> Ladder:
    return [
        Option(
            {
                learner.prefix + key: value
                for learner, rung, weight in zip(learners, rungs, weights, strict=True)
                for key, value in (rung | weight).items()
            },
            weighting,
        )
        for rungs in zip_longest(*ladders, fillvalue={})
    ]


def _ladders(learner: Any, records: int) -> Iterator[list[Settings]]:
    own = _settings_of(learner)
    is_boosted = "learning_rate" in own and any(name in own for name in _ROUND_SETTINGS)
    is_boosted &= not {"alpha", "power_t"} <= own.keys()  # as a linear model or a network has
    kind = _of_forest if "max_samples" in own else _of_boosting if is_boosted else _of_others
    yield from filter(None, kind(own, records))


def _of_forest(own: Settings, records: int) -> Iterator[list[Settings]]:
    """A record that few trees saw can move the vote only a little."""
    now = own["max_samples"] or 1.0
    now = now if isinstance(now, float) else now / records
    drawn = {} if own["bootstrap"] else {"bootstrap": True}
    sampled = [{"max_samples": s, **drawn} for s in _SAMPLED if s < now and s * records >= 10]
    yield sampled
    if own.get("max_features") in ("sqrt", "log2"):
        # Small samples leave few splits, so each must be a good one.
        yield [each | {"max_features": 0.5} for each in sampled]
    yield _larger_leaves(own, records)


def _of_boosting(own: Settings, records: int) -> Iterator[list[Settings]]:
    name = next(name for name in _ROUND_SETTINGS if name in own)
    counts = sorted({max(1, round(share * (own[name] or 100))) for share in _SHORTER})
    leaves = _larger_leaves(own, records)
    yield leaves
    if "max_depth" in own:
        depth = int(own["max_depth"] or -1)
        shallow = [{"max_depth": each} for each in (1, 2, 3, 4) if not 0 < depth <= each]
        yield shallow
        if middle := leaves[len(leaves) // 2 :][:1]:
            yield [{name: count, **middle[0], **shallow[-1:][0]} for count in counts if shallow]
    yield [{name: count} for count in counts]
    if penalty := next(
        (n for n in ("reg_lambda", "lambda_l2", "l2_regularization") if n in own), None
    ):
        yield [{penalty: float(each)} for each in _FACTORS if each > float(own[penalty] or 0)]


def _of_others(own: Settings, records: int) -> Iterator[list[Settings]]:
    yield _larger_leaves(own, records)
    if "n_neighbors" in own:
        counts = (each * own["n_neighbors"] for each in (30, 15, 8, 4, 2))
        yield [{"n_neighbors": count} for count in counts if count < records / 4]
    if "C" in own:
        is_off = own.get("penalty", "l2") is None or math.isinf(own["C"])
        penalty = {"penalty": "l2"} if own.get("penalty", "l2") is None else {}
        now = 100 if is_off else min(own["C"], 100)
        yield [{"C": rounded(now / each), **penalty} for each in (10_000, 3000, *_FACTORS)]
    if isinstance(own.get("alpha"), int | float):
        # A network's default is so small that it must grow further to do anything.
        now = max(own["alpha"], 0.01 if "hidden_layer_sizes" in own else 1e-4)
        penalty = {"penalty": "l2"} if own.get("penalty", "l2") is None else {}
        yield [{"alpha": rounded(now * each), **penalty} for each in _FACTORS]
    if "hidden_layer_sizes" in own:
        epochs = sorted({max(1, round(share * own["max_iter"])) for share in (0.02, *_SHORTER)})
        yield [{"max_iter": count} for count in epochs]
    # These chose their penalty by cross-validation, and are given a single choice.
    if "Cs" in own:
        yield [{"Cs": [rounded(1 / each)]} for each in (10_000, 3000, *_FACTORS)]
    if "alphas" in own:
        yield [{"alphas": [10.0**power]} for power in range(4, -4, -1)]


def _larger_leaves(own: Mapping[str, Any], records: int) -> list[Settings]:
    sizes = sorted({round(each * (records / 2000) ** 0.5) for each in _LEAVES}, reverse=True)
    if name := next((each for each in _LEAF_SETTINGS if each in own), None):
        now = own[name] or 1
        return [{name: size} for size in sizes if size > (now * records if now < 1 else now)]
    if "min_child_weight" in own:
        # It sums hessians: 1 a record for a regressor, and about a tenth for a classifier.
        unit, now = 1 if "reg:" in str(own.get("objective")) else 0.1, own["min_child_weight"]
        return [
            {"min_child_weight": rounded(unit * s)} for s in sizes if unit * s > float(now or 1)
        ]
    return []


def _weights(learner: Learner, shares: Array, power: float) -> Settings:
    """Weights of 1 / share ** power, without which a tightened model gives up on a rare class."""
    own, present = _settings_of(learner.estimator), np.flatnonzero(shares)
    weights = shares[present] ** -power / (shares[present] ** (1 - power)).sum()
    if "class_weight" in own and learner.labels:
        labels = [learner.labels[number] for number in present]
        # skops reads every key of True or False back as True.
        keys = [int(each) if isinstance(each, bool) else each for each in labels]
        return {"class_weight": dict(zip(keys, map(rounded, weights), strict=True))}
    if "scale_pos_weight" in own and len(present) == 2 and not own.get("is_unbalance"):
        return {"scale_pos_weight": rounded(weights[1] / weights[0])}
    return {}
