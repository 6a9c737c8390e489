"""An audit's result as report.json has it."""

from typing import Any

import numpy as np

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.token_costs import token_costs
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.rounding import Rounding
from leakgauge_models.common import Settings
from leakgauge_models.tasks.traits import ACCURACY


def document(result: AuditResult) -> dict[str, Any]:
    """The figures for report.json. They have no record's id, so they can be shared."""
    widest = result.verdict.widest
    of_recitation = {"recitation": result.recitation.document()} if result.recitation else {}
    return {
        "leakage_detected": _leakage_detected(result),
        "confounded": result.confounding.confounded,
        "gate_failures": None if result.decision is None else result.decision.failures,
        "policy": result.policy or "full scores",
        "severity": result.severity,
        "about": _about(result),
        "task": result.service.spec.task.name,
        "model_type": result.setup.source.model_type,
        "unit": result.units.noun,
        "members": result.members,
        "non_members": result.non_members,
        "recipe_audit": None if result.deployed_fit is None else result.deployed_fit.document(),
        "finding": _finding(result),
        "access_levels": _access_levels(result),
        **of_recitation,
        "token_costs": _token_costs(result),
        "attacker_threshold": _attackers_best(result),
        "careful_attacker": result.monitor_test.document(),
        "upper_bound": _dumped(result.bound),
        "worst_group": _worst_group(result),
        "unnamed_group_is_worst": result.unnamed_group_is_worst,
        "auc": {
            "run": widest.finding.name,
            **widest.auc.model_dump(),
            "without_the_model": _dumped(result.verdict.control_auc),
            "gain": _dumped(widest.auc_gain),
        },
        "epsilon": result.epsilon,
        "aim": widest.evidence.attack.asked,
        "doubts": result.doubts,
        "weaknesses": result.weaknesses,
        "weakness_accepted": result.setup.options.accept_weak,
        "share_scored": float(np.mean(~np.isnan(widest.record_scores))),
        "guarantee": _dumped(result.guarantee),
        "accuracy": _accuracies(result),
        "precision": {
            percent(prior): precision.model_dump() for prior, precision in result.precisions.items()
        },
        "groups": {
            by: [group.document(result.flagged) for group in table]
            for by, table in result.groups.items()
        },
        "checks": _checks(result),
        "references": _references(result),
        "not_run": dict(result.plan.left_out),
        "provenance": dict(result.provenance),
        "runs": [_run(run) for run in result.verdict.runs],
    }


def _about(result: AuditResult) -> dict[str, Any]:
    """The owner's words, without the plain names of the classes that are too small to name."""
    about = result.setup.options.about
    named = {group.name for group in result.groups["class"]}
    class_names = {key: name for key, name in about.class_names.items() if key in named}
    return about.model_dump() | {"class_names": class_names}


def _leakage_detected(result: AuditResult) -> bool | None:
    if result.recites or result.leaks:
        return True
    return None if result.severity == "inconclusive" else False


def _dumped(figures: Settings | None) -> dict[str, Any] | None:
    return None if figures is None else figures.model_dump()


def _token_costs(result: AuditResult) -> dict[str, Any] | None:
    return {name: cost.milestones() for name, cost in token_costs(result).items()} or None


def _access_levels(result: AuditResult) -> dict[str, Any] | None:
    return {name: level.document() for name, level in result.access_levels.items()} or None


def _attackers_best(result: AuditResult) -> dict[str, Any] | None:
    best = result.attackers_best
    if best is None:
        return None
    return {
        "run": best.finding.name,
        "queries": best.finding.run.cost.queries,
        "identified": best.found,
        "false_accusations": best.false,
        "tpr": best.tpr.model_dump(),
        "fpr": best.fpr.model_dump(),
    }


def _worst_group(result: AuditResult) -> dict[str, Any] | None:
    worst = result.worst_group
    if worst is None:
        return None
    return {
        "by": worst.by,
        "groups_looked_at": len(result.judged_groups),
        **worst.document(result.flagged),
    }


def _checks(result: AuditResult) -> dict[str, Any]:
    records = result.setup.records
    direct_call = None
    if result.direct is not None:
        direct_call = {"records": len(result.direct.sample), "explained": result.direct.explained}
    return {
        "accuracy": result.accuracy.model_dump(
            exclude={"seconds_a_query", "is_poor", "is_repeatable"}
        ),
        "references": None if result.agreement is None else result.agreement.document(),
        "records_in_both": result.shared,
        "texts": _dumped(result.texts),
        "no_model": result.confounding.model_dump(),
        "warnings": [remark.text for remark in result.remarks],
        "persons_in_both": records.persons_in_both if result.units.are_persons else None,
        "records_left_out": records.left_out + records.copies + records.rows_of_those,
        "direct_call": direct_call,
    }


def _references(result: AuditResult) -> dict[str, Any]:
    references = result.setup.references
    return {
        "made_by": result.references,
        "matched": references.matched,
        "chosen": None if references.choice is None else references.choice.document(),
        "fit": None if result.likeness is None else result.likeness.document(),
        "count": references.count,
        "share": (references.share or 0.5) if references.trainer else None,
        "assumed": references.trainer.assumptions if references.trainer else [],
    }


def _accuracies(result: AuditResult) -> dict[str, Any]:
    """The measures on the non-members. Only a class that has a line in `groups` has one here."""
    overall, by_class = result.outcomes.qualities(result.service.spec.task)
    named = {group.name for group in result.groups["class"]}
    pooled = by_class.keys() - named
    rounding = Rounding(has_pooled_class=bool(pooled))
    shown = {name: mean for name, mean in by_class.items() if name in named}
    if shown and (of_pool := result.outcomes.accuracy_of_pool(pooled)):
        shown[POOLED] = of_pool
    return {
        "overall": {
            name: rounding.with_range(name, mean.measured()).model_dump()
            for name, mean in overall.items()
        },
        "classes": {
            name: rounding.with_range(ACCURACY, mean.measured()).model_dump()
            for name, mean in shown.items()
        },
    }


def _finding(result: AuditResult) -> dict[str, Any]:
    """The finding. Where no run's flags beat chance, it says that nobody was identified."""
    run = result.verdict.shown
    finding = {
        **run.evidence.document(),
        "beats_chance": result.best is not None,
        "knows_part_of_training_set": result.best is not None and result.best.is_calibrated,
        "queries": run.finding.run.cost.queries,
        "tokens": run.finding.run.cost.tokens,
        "money": run.finding.money,
        "fpr": result.rates.fpr.model_dump(),
    }
    if result.best is not None:
        return finding
    share = Measured(reason="the audit is inconclusive")
    if result.bound is not None:
        share = Measured(value=0, low=0, high=result.bound.share)
    return finding | {
        "run": None,
        "identified": 0,
        "false_accusations": 0,
        "tpr": share.model_dump(),
        "tpr_at_threshold": None,
        "highest_fpr": None,
        "fpr": Measured(reason="nobody is flagged").model_dump(),
        "gain": None,
    }


def _run(run: JudgedRun) -> dict[str, Any]:
    """A run as `report` gives it, at the attacker's own threshold; and as the audit judges it."""
    figures = run.finding.document() | {"knows_part_of_training_set": run.is_calibrated}
    judged = {"beats_chance": run.evidence.beats_chance, "auc": run.auc.model_dump()}
    return figures | {"at_finding_threshold": run.evidence.document() | judged}
