"""An audit's result as report.json has it."""

from typing import Any

import numpy as np

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import Measured


def document(result: AuditResult) -> dict[str, Any]:
    """The figures for report.json. They have no record's id, so they can be shared."""
    widest, worst = result.verdict.widest, result.worst_group
    setup, records, own = result.setup, result.setup.records, result.attackers_best
    return {
        "leakage_detected": result.leaks,
        "confounded": result.confounding.confounded,
        "gate_failures": None if result.decision is None else result.decision.failures,
        "policy": result.policy or "full scores",
        "severity": result.severity,
        "task": result.service.spec.task.name,
        "unit": result.units.noun,
        "members": result.members,
        "non_members": result.non_members,
        "finding": _finding(result),
        "attacker_threshold": own
        and {
            "run": own.finding.name,
            "queries": own.finding.run.cost.queries,
            "identified": own.found,
            "false_accusations": own.false,
            "tpr": own.tpr.model_dump(),
            "fpr": own.fpr.model_dump(),
        },
        "careful_attacker": result.monitor_test.document(),
        "upper_bound": result.bound and result.bound.model_dump(),
        "worst_group": worst
        and {
            "by": worst.by,
            "groups_looked_at": len(result.judged_groups),
            **worst.document(result.flagged),
        },
        "unnamed_group_is_worst": result.unnamed_group_is_worst,
        "auc": {
            "run": widest.finding.name,
            **widest.auc.model_dump(),
            "without_the_model": (blind := result.verdict.control_auc) and blind.model_dump(),
            "gain": widest.auc_gain and widest.auc_gain.model_dump(),
        },
        "epsilon": result.epsilon,
        "aim": widest.evidence.attack.asked,
        "doubts": result.doubts,
        "weaknesses": result.weaknesses,
        "weakness_accepted": setup.options.accept_weak,
        "share_scored": float(np.mean(~np.isnan(widest.record_scores))),
        "guarantee": result.guarantee and result.guarantee.model_dump(),
        "accuracy": _accuracies(result),
        "precision": {percent(at): each.model_dump() for at, each in result.precisions.items()},
        "groups": {
            by: [group.document(result.flagged) for group in each]
            for by, each in result.groups.items()
        },
        "checks": {
            "accuracy": result.accuracy.model_dump(
                exclude={"seconds_a_query", "is_poor", "is_repeatable"}
            ),
            "references": result.agreement and result.agreement.document(),
            "records_in_both": result.shared,
            "texts": result.texts and result.texts.model_dump(),
            "no_model": result.confounding.model_dump(),
            "warnings": [remark.text for remark in result.remarks],
            "persons_in_both": records.persons_in_both if result.units.are_persons else None,
            "records_left_out": records.left_out + records.copies + records.rows_of_those,
            "direct_call": result.direct
            and {"records": len(result.direct.sample), "explained": result.direct.explained},
        },
        "references": {
            "made_by": result.references,
            "matched": setup.references.matched,
            "count": setup.references.count,
            "share": (setup.references.share or 0.5) if setup.references.trainer else None,
            "assumed": setup.references.trainer.assumptions if setup.references.trainer else [],
        },
        "not_run": {**result.plan.left_out},
        "provenance": {**result.provenance},
        "runs": [_run(run) for run in result.verdict.runs],
    }


def _accuracies(result: AuditResult) -> dict[str, Any]:
    """On the non-members. Only the classes that have a line in `groups` have one here."""
    overall, classes = result.outcomes.qualities(result.service.spec.task)
    shown = {group.name for group in result.groups["class"]}
    return {
        "overall": {name: each.measured().model_dump() for name, each in overall.items()},
        "classes": {n: c.measured().model_dump() for n, c in classes.items() if n in shown},
    }


def _finding(result: AuditResult) -> dict[str, Any]:
    """The finding. Where no run's flags beat chance, it says that nobody was identified."""
    run = result.verdict.shown
    finding = {
        **run.evidence.document(),
        "beats_chance": result.best is not None,
        "queries": run.finding.run.cost.queries,
        "tokens": run.finding.run.cost.tokens,
        "money": run.finding.money,
        "fpr": result.rates[1].model_dump(),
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
        "fpr": Measured(reason="nobody is flagged").model_dump(),
        "gain": None,
    }


def _run(run: JudgedRun) -> dict[str, Any]:
    """A run as `report` gives it, at the attacker's own threshold; and as the audit judges it."""
    figures = run.finding.document()
    judged = {"beats_chance": run.evidence.beats_chance, "auc": run.auc.model_dump()}
    return figures | {"at_finding_threshold": run.evidence.document() | judged}
