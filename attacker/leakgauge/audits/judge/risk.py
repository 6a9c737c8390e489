"""Each unit's risk: what the references foretell, corrected by what the audit really flagged."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit
from scipy.stats import rankdata

from leakgauge.audits import folder
from leakgauge.audits.check.answers import policy_of
from leakgauge.audits.judge.result import AuditResult
from leakgauge.rankings import loss_gap
from leakgauge.references import ReferenceFolder, References
from leakgauge_models.common import Array
from leakgauge_models.risk import LEAST_RISK, RehearsedRisk, rehearse_risk

# How far the model's share flagged may be from the references' by luck, in their deviations.
# Less is put down to luck above than below, since too low a risk does more harm.
_LUCK_ABOVE = 1.0
_LUCK_BELOW = 1.5
# The prior deviations of the corrections to a unit's log odds.
_PRIOR_OF_LEVEL = 10.0
_PRIOR_OF_SLOPE = 0.3
_PRIOR_OF_LOSS_GAP = 1.0
_PRIOR_OF_GROUP = 0.5
_FAR_LOG_ODDS = 50


class Risk(NamedTuple):
    """The chance that the audit's attack flags each unit, [units]."""

    if_member: Array
    if_removed: Array  # by a model that is trained without it


def risk_of(result: AuditResult) -> Risk | None:
    """Gives None where the audit cannot know it."""
    if result.setup.references.trainer is None or result.is_swapped:
        return None
    is_matched = result.setup.references.matched
    may_hide_leakage = result.leaks is None or bool(result.doubts) or result.verdict.is_partial
    if result.deployed_fit is not None and result.deployed_fit.difference:
        return None  # both the references and the flags are of some other recipe
    are_unlike = result.likeness is not None and not result.likeness.is_close
    flags_show_little = result.best is None or result.severity != "high"
    if (may_hide_leakage or are_unlike) and not is_matched and flags_show_little:
        return None  # neither the references nor the flags show what the model leaks

    shown = result.verdict.shown
    attack = shown.evidence.attack
    stored = ReferenceFolder(result.setup.options.out / folder.REFERENCES)
    references = References.load(stored, policy_of(result.service))
    repeats = shown.finding.manifest.settings.repeats
    if repeats > 1:
        references = references.queried_as(None, repeats, result.setup.options.seed)
    rehearsed = _rehearsed(references, result.units.of_record, attack.aim)
    if rehearsed is None:
        return None

    tested = attack.member
    if result.verdict.is_partial:
        tested = tested & ~np.isnan(shown.scores)
    groups = [group.mask for table in result.groups.values() for group in table]
    gaps = result.units.mean(loss_gap(references))
    # The run's own flags count even if they do not beat chance: the risk is then near the aim.
    risk = corrected(rehearsed, attack.flagged, tested, gaps, groups)
    # A misread model or a poor choice of methods flags too few. The references show what it hid.
    has_poor_methods = is_matched and bool(result.weaknesses)
    if may_hide_leakage or has_poor_methods:
        risk = np.maximum(risk, rehearsed.if_member)
    return Risk(risk, np.minimum(rehearsed.if_not_member, risk))


def _rehearsed(references: References, unit: Array, aim: float) -> RehearsedRisk | None:
    limit = references.signal_limit
    signals = references.signals.clip(-limit, limit)
    rounds = np.array([model.round for model in references.models])
    return rehearse_risk(signals, references.trained, rounds, aim, unit)


def corrected(
    rehearsed: RehearsedRisk, flagged: Array, tested: Array, loss_gaps: Array, groups: list[Array]
) -> Array:
    """Fits the references' risks to the real flags of the members in the mask `tested`.

    The model may leak more than its references or in other groups, and the audit's best method may
    be stronger than the rehearsed one. A logistic regression corrects for that, with priors that
    leave the risks as they are where the flags say little. All arrays are [units].
    """
    if not tested.any():
        return rehearsed.if_member
    log_odds = logit(rehearsed.if_member)
    # A policy can hide what a search finds from the references' replies, but not from their losses.
    gap_ranks = (rankdata(loss_gaps) / len(loss_gaps) - 0.5) * np.sqrt(12)  # of deviation 1
    columns = [
        np.full(len(log_odds), _PRIOR_OF_LEVEL),
        _PRIOR_OF_SLOPE * (log_odds - log_odds.mean()),
        _PRIOR_OF_LOSS_GAP * gap_ranks,
    ]
    in_groups = [_PRIOR_OF_GROUP * sparse.csr_array(mask[None]) for mask in groups]
    design = sparse.vstack([sparse.csr_array(np.stack(columns)), *in_groups]).T.tocsr()
    weights = _logistic_weights(design[tested], log_odds[tested], flagged[tested])
    log_odds = log_odds + design @ weights

    share = _share_to_match(rehearsed, flagged, tested)
    shift = brentq(
        lambda by: expit(log_odds[tested] + by).mean() - share, -_FAR_LOG_ODDS, _FAR_LOG_ODDS
    )
    return np.asarray(expit(log_odds + shift).clip(LEAST_RISK, 1 - LEAST_RISK))


def _logistic_weights(design: sparse.csr_array, offset: Array, flagged: Array) -> Array:
    """Logistic regression with standard normal priors, and an offset, which scikit-learn lacks."""

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        log_odds = offset + design @ weights
        loss = (np.logaddexp(0, log_odds) - flagged * log_odds).sum() + weights @ weights / 2
        return float(loss), design.T @ (expit(log_odds) - flagged) + weights

    start = np.zeros(design.shape[1])
    return np.asarray(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x)


def _share_to_match(rehearsed: RehearsedRisk, flagged: Array, tested: Array) -> float:
    """The members' mean risk: the share really flagged, but for what is likely to be luck.

    A few non-members set the threshold, so that share varies even among models that are alike.
    This is James and Stein's shrinkage, which leaves a large difference nearly whole.
    """
    expected = float(rehearsed.if_member[tested].mean())
    difference = float(flagged[tested].mean()) - expected
    luck = rehearsed.spread * (_LUCK_ABOVE if difference > 0 else _LUCK_BELOW)
    if abs(difference) <= luck:
        return expected
    share = expected + difference * (1 - (luck / difference) ** 2)
    return float(np.clip(share, LEAST_RISK, 1 - LEAST_RISK))
