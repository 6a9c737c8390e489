"""Each record's chance of being flagged by an attack, worked out from reference models alone.

Each reference plays the target, and is attacked with the references of the other rounds. A record
is IN only a few of them, so the share that flag it is noisy. It is smoothed by a regression on the
record's *profile*: the means and deviations of its signals, IN and OUT.

`signals` and the mask `trained` are [references, N]. A *unit* is a person, or else a record.
Nothing here needs the target or its true membership, so the client and the service can both use it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from leakgauge_models.common import Array, rng_for

LEAST_RISK = 0.001  # no estimate is so exact that it could give 0 or 1
_MAX_ROUNDS = 8  # whose references play the target
_MAX_EXAMPLES = 100_000  # for each fit
_PRIOR_DEGREES = 8  # the weight of the variance of all records in a record's own
_MIN_VARIANCE = 1e-6
_TIE_BREAK = 1e-6
_MAX_NORMAL_SCORE = 2.5  # a polynomial is not to be trusted at the far ends
_MIN_FLAGS = 5  # to regress on
_MIN_FLAGS_TO_CALIBRATE = 500


class RehearsedRisk(NamedTuple):
    """The chance that each unit is flagged, [units]."""

    if_member: Array
    if_not_member: Array
    spread: float  # the deviation, among the references, of the share of members flagged


def rehearse_risk(
    signals: Array, trained: Array, rounds: Array, fpr: float, unit: Array | None = None
) -> RehearsedRisk | None:
    """Estimates the chances for an attack that flags the share `fpr` of the non-members.

    `rounds` [references] numbers each one's round, in which every record is both IN and OUT.
    `unit` [N] numbers each record's person from 0, and a reference has all her records or none.
    Gives None for a single round, which leaves no references to attack with.
    """
    played = np.unique(rounds)[:_MAX_ROUNDS]
    if len(played) < 2:
        return None
    if unit is None:
        unit = np.arange(signals.shape[1])
    players = np.flatnonzero(np.isin(rounds, played))
    # A player's own signal must stay out of the profile that predicts whether it is flagged.
    profiles = {
        number: _profile(signals[rounds != number], trained[rounds != number]) for number in played
    }
    seen = [profiles[number] for number in rounds[players]]
    member = np.stack([_mean_by_unit(trained[player], unit) > 0 for player in players])

    # On busy cores, several threads are many times slower than one.
    with threadpool_limits(1):
        half = np.isin(rounds[players], played[::2])
        scores = _attack(signals[players], trained[players], seen, half)
        flagged = np.stack(
            [
                _flags(_mean_by_unit(by_record, unit), inside, fpr)
                for by_record, inside in zip(scores, member, strict=True)
            ]
        )
        known = np.stack([_unit_profile(profile, unit) for profile in seen])
        whole = _unit_profile(_profile(signals, trained), unit)
        if_member = _smoothed(known[member], flagged[member], whole)
        if_not_member = _smoothed(known[~member], flagged[~member], whole)
    shares = (flagged & member).sum(axis=1) / np.maximum(member.sum(axis=1), 1)
    return RehearsedRisk(if_member, if_not_member, float(shares.std(ddof=1)))


def _profile(signals: Array, trained: Array) -> Array:
    """Each record's IN mean and deviation, its OUT ones, and how far they are apart, [N, 5]."""
    in_mean, in_deviation = _mean_and_deviation(signals, trained)
    out_mean, out_deviation = _mean_and_deviation(signals, ~trained)
    distance = np.abs(in_mean - out_mean) / np.hypot(in_deviation, out_deviation)
    return np.column_stack([in_mean, in_deviation, out_mean, out_deviation, distance])


def _mean_and_deviation(signals: Array, side: Array) -> tuple[Array, Array]:
    """Of each record's signals in the mask `side`. Its variance is shrunk towards that of all."""
    counts = side.sum(axis=0)
    mean = (signals * side).sum(axis=0) / counts
    squares = ((signals - mean) ** 2 * side).sum(axis=0)
    degrees = counts - 1
    # One signal on a side shows no spread, so that of both sides then serves.
    pooled = squares.sum() / degrees.sum() if degrees.any() else signals.var(axis=0).mean()
    variance = (squares + _PRIOR_DEGREES * pooled) / (degrees + _PRIOR_DEGREES)
    return mean, np.sqrt(np.maximum(variance, _MIN_VARIANCE))


def _attack(signals: Array, trained: Array, profiles: list[Array], half: Array) -> Array:
    """Scores each player's records, by trees that are fitted to the other `half` of the players.

    Plain LiRA would be quicker. But it finds far fewer members than an audit does, and others.
    """
    scores = np.empty(signals.shape)
    for scored in (half, ~half):
        teachers = np.flatnonzero(~scored)
        rows = _sample(signals.shape[1], _MAX_EXAMPLES // len(teachers))
        examples = [_evidence(signals[each, rows], profiles[each][rows]) for each in teachers]
        trees = _fitted_trees(np.concatenate(examples), trained[teachers][:, rows].ravel())
        for player in np.flatnonzero(scored):
            evidence = _evidence(signals[player], profiles[player])
            # Trees give many records one value, which would waste part of a low rate.
            tie_break = _TIE_BREAK * np.arcsinh(evidence[:, 0])
            scores[player] = trees.decision_function(evidence) + tie_break
    return scores


def _fitted_trees(examples: Array, member: Array) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = HistGradientBoostingClassifier(
        max_iter=25,
        learning_rate=0.3,
        max_depth=4,
        min_samples_leaf=int(np.clip(len(examples) // 50, 1, 100)),
        l2_regularization=10,
        early_stopping=False,
        random_state=0,
    )
    return trees.fit(examples, member)


def _evidence(observed: Array, profile: Array) -> Array:
    """What the attack sees of each record, with LiRA's log-likelihood ratio first, [N, 9]."""
    in_mean, in_deviation, out_mean, out_deviation, _ = profile.T
    above_in = (observed - in_mean) / in_deviation
    above_out = (observed - out_mean) / out_deviation
    ratio = (above_out**2 - above_in**2) / 2 + np.log(out_deviation / in_deviation)
    return np.column_stack([ratio, observed, above_in, above_out, profile])


def _flags(scores: Array, member: Array, fpr: float) -> Array:
    """Flags each unit that outscores all but the share `fpr` of the other non-members."""
    outside = np.sort(scores[~member])
    as_high = len(outside) - np.searchsorted(outside, scores)  # a non-member counts itself
    allowed = max(1, math.floor(fpr * (len(outside) + 1) + 1e-9))
    return np.asarray(as_high + member <= allowed)


def _mean_by_unit(values: Array, unit: Array) -> Array:
    return np.asarray(np.bincount(unit, values) / np.bincount(unit))


def _unit_profile(profile: Array, unit: Array) -> Array:
    """The mean of each unit's profiles, and its number of records, [units, 6]."""
    means = [_mean_by_unit(column, unit) for column in profile.T]
    return np.column_stack([*means, np.bincount(unit)]).astype(np.float32)


def _smoothed(profiles: Array, flagged: Array, wanted: Array) -> Array:
    """Regresses flags on profiles, and gives the chance of a flag for the `wanted` profiles.

    Trees follow a sharp edge, and a polynomial varies less between seeds. It takes their mean.
    """
    rows = _sample(len(flagged), _MAX_EXAMPLES)
    profiles, flagged = profiles[rows], flagged[rows]
    rarer = min(flagged.sum(), (~flagged).sum())
    if rarer < _MIN_FLAGS:
        return _short_of_certain(np.full(len(wanted), (flagged.sum() + 0.5) / (len(flagged) + 1)))
    fits = [model.fit(profiles, flagged) for model in _smoothers(len(flagged))]

    def mean_chance(of: Array) -> Array:
        chances = [fit.predict_proba(of)[:, 1] for fit in fits]
        return _short_of_certain(np.mean(chances, axis=0, dtype=float))

    if rarer < _MIN_FLAGS_TO_CALIBRATE:
        return mean_chance(wanted)
    return _calibrated(mean_chance(profiles), flagged, mean_chance(wanted))


def _calibrated(chances: Array, flagged: Array, wanted: Array) -> Array:
    """Maps the `wanted` chances to how often such `chances` came with a flag.

    A mean of two regressions is blurred, and is too low by about 0.1 for middling records.
    """
    from scipy.special import logit
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import SplineTransformer

    if np.ptp(chances) == 0:
        return wanted
    curve = make_pipeline(
        SplineTransformer(n_knots=6), LogisticRegression(C=10, solver="newton-cholesky")
    )
    curve.fit(logit(chances)[:, None], flagged)
    return _short_of_certain(curve.predict_proba(logit(wanted)[:, None])[:, 1])


def _short_of_certain(chances: Array) -> Array:
    return np.asarray(chances.clip(LEAST_RISK, 1 - LEAST_RISK))


def _smoothers(examples: int) -> list[Any]:
    from sklearn import preprocessing
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    trees = HistGradientBoostingClassifier(
        max_iter=40,
        learning_rate=0.2,
        max_depth=3,
        min_samples_leaf=int(np.clip(examples // 50, 10, 100)),
        l2_regularization=1,
        early_stopping=False,
        random_state=0,
    )
    polynomial = make_pipeline(
        preprocessing.QuantileTransformer(
            n_quantiles=min(100, examples), output_distribution="normal", random_state=0
        ),
        preprocessing.FunctionTransformer(_without_extremes),
        preprocessing.StandardScaler(),
        preprocessing.PolynomialFeatures(2),
        LogisticRegression(C=0.1, solver="newton-cholesky"),
    )
    return [trees, polynomial]


def _without_extremes(normal_scores: Array) -> Array:
    return np.asarray(normal_scores.clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE), float)


def _sample(count: int, most: int) -> Array:
    return np.sort(rng_for(0, "risk").permutation(count)[:most])
