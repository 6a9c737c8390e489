"""A scorer that is fitted to the references' known membership."""

import warnings
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import loky
import numpy as np
from threadpoolctl import ThreadpoolController, threadpool_limits

from leakgauge.methods import gaussians
from leakgauge.methods.base import AttackContext, Method, Needs, Scored, Scorer
from leakgauge.methods.neighbours import Neighbours, have_neighbours
from leakgauge.oracles.base import Oracle
from leakgauge.oracles.near_points import NearPoints
from leakgauge.references import References
from leakgauge_models.common import Array, digest, rng_for, stage
from leakgauge_models.tasks import Task

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier

_MAX_EXAMPLES = 400_000
_MAX_EXAMPLES_WITH_NEIGHBOURS = 200_000
_MAX_KEPT = 64  # fits
_MAX_AT_ONCE = 4  # fits, each of which holds its examples in memory
_FEATURES = 12
_RISING = 7  # the leading features, which rise with the target's φ
DIFFICULTY = slice(_RISING, _FEATURES)  # the features that owe nothing to the target
_TIE_BREAK = 1e-6
# Stand-ins of one round share a fit, and so do the runs of an audit or a study.
_fits: OrderedDict[str, "HistGradientBoostingClassifier"] = OrderedDict()


class Learned(Method):
    """Scores the log odds of membership, by gradient-boosted trees over LiRA's statistics.

    In a run that scores every candidate, the trees also see the replies for a record's neighbours.
    """

    def needs(self) -> Needs:
        return Needs(references=True, rounds=2)

    @property
    def rounds_to_hold_aim(self) -> int:
        return 4  # with 3, a stand-in's trees learn from single rounds, and score timidly

    def uses_other_replies(self, context: AttackContext) -> bool:
        return context.scores_all_at_once and have_neighbours(context.candidates)

    def further_points(self, context: AttackContext) -> NearPoints | None:
        """The points that it asks about besides each record, if any."""
        return None

    def fit_ahead(self, contexts: Sequence[AttackContext]) -> None:
        context = contexts[0]  # the others differ only in their references
        task = context.references.models[0].task
        neighbours = None
        if self.uses_other_replies(context):
            neighbours = Neighbours.of(context.candidates, task)
        sets = [each.references for each in contexts]
        _fit_missing(sets, task, neighbours, self.further_points(context))

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references, task = context.references, oracle.task
        trained = references.trained
        limit = references.signal_limit
        signals = _clipped_signals(references)
        pooled = gaussians.pool(signals, trained)
        neighbours = None
        if self.uses_other_replies(context):
            neighbours = Neighbours.of(context.candidates, task)
        points = self.further_points(context)
        trees = _fitted(references, task, neighbours, points)

        def score(rows: Array) -> Scored:
            asked = oracle.signals(rows) if points is None else oracle.signals_near(rows, points)
            asked = asked.clip(-limit, limit)
            observed = asked[0]
            rows = rows[: len(observed)]
            if not len(rows):
                return Scored(np.empty(0))
            inputs = features(observed, signals[:, rows], trained[:, rows], pooled, task)
            if points is not None:
                near = _mean_signals_near(references, points)
                further = _near_features(asked[1:].mean(axis=0), near, trained, rows, task)
                inputs = np.column_stack([inputs, further])
            if neighbours is None:
                return _scored(trees, inputs)
            if len(rows) < len(context.candidates):  # the queries ran out
                return _scored(_fitted(references, task, None, points), inputs)
            excess = observed[np.argsort(rows)] - signals.mean(axis=0)
            return _scored(trees, np.column_stack([inputs, neighbours.features(excess)[rows]]))

        return score


def _scored(trees: "HistGradientBoostingClassifier", inputs: Array) -> Scored:
    with threadpool_limits(1, user_api="openmp"):
        # Trees give many records one value, which would waste part of a low rate.
        return Scored(trees.decision_function(inputs) + _TIE_BREAK * np.arcsinh(inputs[:, 0]))


def features(
    observed: Array, signals: Array, trained: Array, pooled: gaussians.Pooled, task: Task
) -> Array:
    """What the trees see of each record, [records, 12]. The arguments are as in `gaussians`."""
    inside = gaussians.fit(signals, trained, pooled.inside)
    outside = gaussians.fit(signals, ~trained, pooled.outside)
    in_deviation, out_deviation = np.sqrt(inside.variance), np.sqrt(outside.variance)
    above_in, above_out = observed - inside.mean, observed - outside.mean
    rmia = np.log(task.likelihood(observed) / task.likelihood(signals).mean(axis=0))
    if task.signal_rises:
        # Past either mean, LiRA's ratio may fall as φ rises.
        between = observed.clip(outside.mean, inside.mean)
        lira = gaussians.likelihood_ratio(between, signals, trained, pooled)
    else:
        lira = gaussians.likelihood_ratio(observed, signals, trained, pooled)
    rising = [rmia, lira, observed, above_in, above_out]
    rising += [above_in / in_deviation, above_out / out_deviation]
    difficulty = [
        inside.mean,
        outside.mean,
        inside.mean - outside.mean,
        in_deviation,
        out_deviation,
    ]
    return np.stack([*rising, *difficulty], axis=1)


def _near_features(
    observed: Array, signals: Array, trained: Array, rows: Array, task: Task
) -> Array:
    """What the trees see of the points near some records, [rows, 4].

    `observed` [rows] and `signals` [references, N] are means over each record's points.
    """
    pooled = gaussians.pool(signals, trained)
    signals, trained = signals[:, rows], trained[:, rows]
    excess = observed - signals.mean(axis=0)
    above_out = gaussians.standard_score(observed, signals, trained, pooled)
    lira = gaussians.likelihood_ratio(observed, signals, trained, pooled)
    rmia = np.log(task.likelihood(observed) / task.likelihood(signals).mean(axis=0))
    return np.column_stack([excess, above_out, lira, rmia])


def directions(task: Task) -> list[int]:
    """Gives 1 for each feature with which a score may only rise, and 0 for the others."""
    # A regressor's residual tells by its size, so only the two scores are known to rise.
    rising = _RISING if task.signal_rises else 2
    return [1] * rising + [0] * (_FEATURES - rising)


def _clipped_signals(references: References) -> Array:
    limit = references.signal_limit
    return references.signals.clip(-limit, limit)


def _mean_signals_near(references: References, points: NearPoints) -> Array:
    """Each reference's mean signal over each record's points, [references, N]."""
    limit, everyone = references.signal_limit, np.arange(len(points.records))
    by_model = (model.signals_near(everyone, points)[1:] for model in references.models)
    return np.stack([signals.clip(-limit, limit).mean(axis=0) for signals in by_model])


def _key(
    references: References, task: Task, neighbours: Neighbours | None, points: NearPoints | None
) -> str:
    further = neighbours and neighbours.distances, points and points.fingerprint
    return digest(_clipped_signals(references), references.trained, task.name, *further)


def _fitted(
    references: References,
    task: Task,
    neighbours: Neighbours | None,
    points: NearPoints | None = None,
) -> "HistGradientBoostingClassifier":
    """The trees for these references, which are fitted only if they are not among the kept ones."""
    key = _key(references, task, neighbours, points)
    if key not in _fits:
        _fit_missing([references], task, neighbours, points)
    return _fits[key]


def _fit_missing(
    sets: Sequence[References], task: Task, neighbours: Neighbours | None, points: NearPoints | None
) -> None:
    """Fits and keeps the trees of each set of references that has none yet, a thread to each."""
    import sklearn.ensemble  # noqa: F401  # first, so that its OpenMP is there to be limited

    by_key = {_key(references, task, neighbours, points): references for references in sets}
    missing = {key: references for key, references in by_key.items() if key not in _fits}
    if not missing:
        return
    if points is not None:
        for references in missing.values():
            _mean_signals_near(references, points)  # now, so that no two threads run one model

    def fit(references: References) -> "HistGradientBoostingClassifier":
        return _fit(*_examples(references, task, neighbours, points), task)

    # On busy cores, several threads to one fit are many times slower than one.
    one_thread = partial(ThreadpoolController().limit, limits=1, user_api="openmp")
    with (
        stage("Fitting the learned method", sets[0].workers.progress),
        one_thread(),
        warnings.catch_warnings(),  # or the threads could leave scikit-learn's filters in place
        ThreadPoolExecutor(min(loky.cpu_count(), _MAX_AT_ONCE), initializer=one_thread) as threads,
    ):
        _fits.update(zip(missing, threads.map(fit, missing.values()), strict=True))
    while len(_fits) > _MAX_KEPT:
        _fits.popitem(last=False)


def _fit(examples: Array, member: Array, task: Task) -> "HistGradientBoostingClassifier":
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = HistGradientBoostingClassifier(
        max_iter=50,
        learning_rate=0.2,
        max_depth=4,
        min_samples_leaf=int(np.clip(len(member) // 50, 1, 100)),
        l2_regularization=10,
        early_stopping=False,
        monotonic_cst=directions(task),
        random_state=0,
    )
    if examples.shape[1] > _FEATURES:
        # Fewer and larger steps find as many members, and pay for the neighbours' features.
        unconstrained = [0] * (examples.shape[1] - _FEATURES)
        trees.set_params(
            max_iter=35,
            learning_rate=0.3,
            max_bins=127,
            monotonic_cst=directions(task) + unconstrained,
        )
    return trees.fit(examples, member)


def _examples(
    references: References, task: Task, neighbours: Neighbours | None, points: NearPoints | None
) -> tuple[Array, Array]:
    """Features and membership, with each reference as the target and its own round left out."""
    signals = _clipped_signals(references)
    near = None if points is None else _mean_signals_near(references, points)
    rounds = np.array([model.round for model in references.models])
    order = rng_for(0, "learned").permutation(signals.shape[1])
    most = _MAX_EXAMPLES if neighbours is None else _MAX_EXAMPLES_WITH_NEIGHBOURS
    rows = np.sort(order[: most // len(rounds)])
    sampled, trained = signals[:, rows], references.trained[:, rows]
    parts = []
    for number, left_out in enumerate(rounds):
        others = rounds != left_out
        pooled = gaussians.pool(sampled[others], trained[others])
        part = features(sampled[number], sampled[others], trained[others], pooled, task)
        if near is not None:
            further = _near_features(
                near[number, rows], near[others], references.trained[others], rows, task
            )
            part = np.column_stack([part, further])
        if neighbours is not None:
            excess = signals[number] - signals[others].mean(axis=0)
            part = np.column_stack([part, neighbours.features(excess)[rows]])
        parts.append(part)
    return np.concatenate(parts), trained.ravel()
