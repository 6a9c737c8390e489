"""What one run learned, measured against the true membership of the records that it scored."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import fisher_exact, mannwhitneyu

from leakgauge.common.quantities import percent
from leakgauge.evaluation import metrics
from leakgauge.evaluation.intervals import Measured, auc_with_interval, proportion
from leakgauge.evaluation.metrics import balanced_order
from leakgauge.runs.folder import Run
from leakgauge_models.common import Array, Settings

HINDSIGHT_RATES = (0.1, 0.01, 0.001)


class Flags(Settings):
    """What a run flagged at its own threshold, which was set without the truth."""

    members_found: int
    false_positives: int
    fpr: Measured
    precision: Measured
    recall_of_selected: Measured
    recall_of_all: Measured
    found_before_first_alarm: int | None
    p_value: float


class PaperProtocol(Settings):
    """The run's best-ranked members and non-members, as many of each; thresholds in hindsight."""

    records: int
    auc: Measured
    accuracy: Measured
    tpr_at_fpr: dict[str, Measured]


class Leakage(Settings):
    """All that is measured of one run, once the truth is known."""

    protocol: str = "deployed"
    members: int
    non_members: int
    auc: Measured
    auc_p_value: float
    flags: Flags | None
    paper_protocol: PaperProtocol


def assess(run: Run, member: Array, truth: Mapping[str, bool]) -> Leakage:
    """Measures a run. `member` is [its scored records], and `truth` has every candidate."""
    p_value = 1.0
    if not metrics.why_undefined(member) and np.ptp(run.scores) > 0:
        p_value = mannwhitneyu(
            run.scores[member], run.scores[~member], alternative="greater"
        ).pvalue
    balanced = balanced_order(member)
    return Leakage(
        members=member.sum(),
        non_members=(~member).sum(),
        auc=auc_with_interval(run.scores, member),
        auc_p_value=p_value,
        flags=_flags(run, member, sum(truth.values())),
        paper_protocol=_in_hindsight(run.scores[balanced], member[balanced]),
    )


def found_at(run: Run, member: Array) -> Array:
    """The query number at which each correctly flagged member was decided, in order."""
    return np.sort(run.decided_at[member & flagged_by(run)])


def flagged_by(run: Run) -> Array:
    """Which of its records a run flagged. One that had no threshold flagged none."""
    return np.zeros(len(run.ids), bool) if run.flagged is None else run.flagged


def first_alarm(run: Run) -> int | None:
    """The number of the query that raised the run's first alarm, if any did."""
    if run.exposure is None or not run.exposure.alarms:
        return None
    return run.exposure.alarms[0].query_number


def blocked_at(run: Run) -> int | None:
    """The queries that were answered before the run's last client was blocked, if it was."""
    blocks = len(run.exposure.blocks) if run.exposure else 0
    is_blocked = run.manifest.stopped_by == "block" or blocks >= run.manifest.settings.clients
    return run.cost.queries if is_blocked else None


def _flags(run: Run, member: Array, all_members: int) -> Flags | None:
    if run.flagged is None:
        return None
    found = int((run.flagged & member).sum())
    false = int((run.flagged & ~member).sum())
    members = int(member.sum())
    others = int((~member).sum())
    watched = run.exposure is not None and bool(run.exposure.rules)
    before = (found_at(run, member) < (first_alarm(run) or np.inf)).sum()
    table = [[found, members - found], [false, others - false]]
    return Flags(
        members_found=found,
        false_positives=false,
        fpr=proportion(false, others, "the selection has no non-member"),
        precision=proportion(found, found + false, "no record was flagged"),
        recall_of_selected=proportion(found, members, "the selection has no member"),
        recall_of_all=proportion(found, all_members, "the truth has no member"),
        found_before_first_alarm=before if watched else None,
        p_value=fisher_exact(table, alternative="greater").pvalue,
    )


def _in_hindsight(scores: Array, member: Array) -> PaperProtocol:
    """Measures as papers do. Accuracy and TPR get no interval: these records set the threshold."""
    pairs = len(member) // 2
    undefined = Measured(reason="the selection lacks a member or a non-member")

    def tpr(rate: float) -> Measured:
        if pairs * rate < 1 - 1e-9:
            return Measured(reason=f"{pairs:,} non-members are too few to show {percent(rate)}")
        return Measured(value=metrics.tpr_at(scores, member, rate))

    return PaperProtocol(
        records=len(member),
        auc=auc_with_interval(scores, member) if pairs else undefined,
        accuracy=Measured(value=metrics.best_accuracy(scores, member)) if pairs else undefined,
        tpr_at_fpr={percent(rate): tpr(rate) for rate in HINDSIGHT_RATES},
    )
