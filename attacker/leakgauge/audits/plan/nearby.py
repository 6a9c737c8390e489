"""Adds the run that queries near each record, which judges a model that was made to leak less."""

from dataclasses import replace

from leakgauge.audits.plan.budget import why_too_costly
from leakgauge.audits.plan.needs import unmet_need
from leakgauge.audits.plan.runs import NEARBY, AuditPlan, PlannedRun
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.methods.nearby import Nearby


def has_distilled_references(setup: AuditSetup) -> bool:
    trainer = setup.references.trainer
    return trainer is not None and trainer.distillation is not None


def with_nearby_run(setup: AuditSetup, plan: AuditPlan) -> AuditPlan:
    """Gives the plan with that run after its others, or with the reason why it is left out."""
    if NEARBY in plan.runs:
        return plan
    method = Nearby()
    run = PlannedRun(
        method=NEARBY,
        endpoint=method.needs().endpoint,
        top=len(setup.records.candidates),
        price=method.price(setup.context),
    )
    if reason := unmet_need(setup, method.needs()) or why_too_costly(setup, plan, run):
        return replace(plan, left_out={**plan.left_out, NEARBY: reason})
    return replace(plan, runs={**plan.runs, NEARBY: run})
