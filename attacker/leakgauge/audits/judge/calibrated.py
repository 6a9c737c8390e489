"""The calibrated scorer: an attacker who already knows the membership of most of the records.

It is no `Method`, because a method may never see the truth. It is fitted when the runs are judged,
to replies that a run of `learned` has paid for, so only an audit has it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer
from threadpoolctl import threadpool_limits
from xxhash import xxh3_64_intdigest

from leakgauge.audits.check.answers import Answers
from leakgauge.audits.judge.verdict import CALIBRATED, Verdict
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.read.records import Records
from leakgauge.evaluation.leakage import assess
from leakgauge.evaluation.metrics import why_undefined
from leakgauge.methods import gaussians, learned
from leakgauge.references import ReferenceFolder, References
from leakgauge.results.findings import Finding
from leakgauge.targets import Description
from leakgauge.thresholds.base import Threshold
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset

FOLDS = 5
# With fewer members or non-members it learns too little to be worth one more run in the Bonferroni
# correction, which every other run pays for.
MIN_UNITS_A_SIDE = 100
_MAX_EXAMPLES = 20_000  # for one fit
_BINS = 100
_LEAST_CHANCE = 0.05  # so that no example has over 20 times the least weight
_TIE_BREAK = 1e-6
_NO_THRESHOLD = "it is fitted to the true membership, so only the finding's threshold applies"


def run_to_calibrate(setup: AuditSetup, verdict: Verdict) -> Finding | None:
    """Gives the run whose replies the scorer would use, or None if the audit has no use for it."""
    if setup.references.knows_recipe:
        return None  # the references then teach `learned` all that the model's own replies could
    usable = []
    for run in verdict.runs:
        settings = run.finding.manifest.settings
        # Replies that were averaged over repeats are not stored.
        if settings.method == "learned" and settings.repeats == 1:
            usable.append(run.finding)
    return max(usable, key=lambda finding: len(finding.run.ids), default=None)


def why_left_out(source: Finding, verdict: Verdict) -> str | None:
    """Says why the scorer may not be fitted to this run, if there is a reason."""
    if verdict.control is not None or verdict.backwards:
        return "it could learn the difference between the two sets, and not what the model leaks"
    member = next(run.scored.member for run in verdict.runs if run.finding is source)
    if min(member.sum(), (~member).sum()) < MIN_UNITS_A_SIDE:
        return f"it needs answers for {MIN_UNITS_A_SIDE} members and as many non-members"
    return None


def calibrated_finding(
    source: Finding, records: Records, folder: ReferenceFolder, service: Description
) -> Finding:
    """Scores the records of a run of `learned` again. The cost and the exposure stay that run's."""
    run = source.run
    rows = pd.Index(records.candidates.ids).get_indexer(pd.Index(run.ids))
    answers = Answers.paid_for(records, service, [run])
    observed = np.full(len(records.member), np.nan)
    observed[answers.rows] = answers.signals(records, service.spec)

    references = References.load(folder, service.disclosure)
    task = references.models[0].task
    limit = references.signal_limit
    signals, trained = references.signals.clip(-limit, limit), references.trained
    # The model's outputs may move in steps where those of its references do not.
    own_limit = min(limit, task.signal_limit(observed[rows], service.disclosure))
    features = learned.features(
        observed[rows].clip(-own_limit, own_limit),
        signals[:, rows],
        trained[:, rows],
        gaussians.pool(signals, trained),
        task,
    )
    member = records.member[rows]
    scores = cross_fitted(
        run.scores, features, learned.directions(task), member, records.candidates.take(rows)
    )

    note = (
        f"It sent no query of its own. Its replies, cost and exposure are those of {source.name}."
    )
    manifest = run.manifest.model_copy(
        update={"threshold": Threshold(reason=_NO_THRESHOLD), "notes": (note,)}
    )
    rescored = replace(run, scores=scores, flagged=None, manifest=manifest)
    truth = dict(zip(records.candidates.ids.tolist(), records.member.tolist(), strict=True))
    return Finding(CALIBRATED, rescored, source.prices, member, assess(rescored, member, truth))


def cross_fitted(
    learned_scores: Array, features: Array, directions: Sequence[int], member: Array, data: Dataset
) -> Array:
    """Scores each record [n] by trees that were fitted to the membership of the other folds.

    `features` [n, 12] and `directions` are those of `learned`, and `data` holds the n records.
    """
    # The trees would find such bins themselves, but in every fit, and slowly if there are weights.
    ranks = rankdata(np.column_stack([learned_scores, features]), axis=0)
    inputs = np.ceil(ranks * _BINS / len(ranks))
    contents = np.array([xxh3_64_intdigest(row) for row in data.kind.fingerprints(data.x)], "u8")
    # The folds owe nothing to membership, so that a record's own cannot change who scores it.
    folds = (contents if data.persons is None else data.persons) % FOLDS
    # Any order that owes nothing to membership will do for taking a sample. A run's is by rank.
    shuffled = np.argsort(contents, kind="stable")
    scores = np.zeros(len(member))
    for fold in np.unique(folds):
        held_out = folds == fold
        # Another person may have a copy of a record that is held out.
        is_known = ~np.isin(contents, contents[held_out])
        known = shuffled[is_known[shuffled]][:_MAX_EXAMPLES]
        if why_undefined(member[known]):
            continue
        # On busy cores, several threads are many times slower than one.
        with threadpool_limits(1):
            weights = _balancing_weights(features[known, learned.DIFFICULTY], member[known])
            trees = _trees([1, *directions]).fit(inputs[known], member[known], weights)
            scores[held_out] = trees.decision_function(inputs[held_out])
    # Trees give many records one value, which would waste part of a low rate.
    return np.asarray(scores + _TIE_BREAK * np.arcsinh(learned_scores))


def _balancing_weights(difficulty: Array, member: Array) -> Array:
    """Weights [n] under which members and non-members weigh alike at every difficulty.

    These are inverse propensity weights. What the references alone say of a record [n, 5] then
    tells the trees nothing, even if the two files differ in it. And each fold's score is a log
    likelihood ratio, so one threshold serves them all, whatever share of members each fit had.
    """
    propensity = make_pipeline(
        SplineTransformer(n_knots=4, degree=2),
        LogisticRegression(C=30, class_weight="balanced", solver="newton-cholesky"),
    )
    as_member = propensity.fit(difficulty, member).predict_proba(difficulty)[:, 1]
    weights = 1 / np.where(member, as_member, 1 - as_member).clip(min=_LEAST_CHANCE)
    side_totals = np.where(member, weights[member].sum(), weights[~member].sum())
    return np.asarray(weights / side_totals * len(member) / 2)


def _trees(directions: Sequence[int]) -> HistGradientBoostingClassifier:
    """Smaller trees than those of `learned`, which has each record once for every reference."""
    return HistGradientBoostingClassifier(
        max_iter=40,
        learning_rate=0.15,
        max_depth=3,
        max_bins=_BINS,
        min_samples_leaf=40,
        l2_regularization=10,
        early_stopping=False,
        monotonic_cst=directions,
        random_state=0,
    )
