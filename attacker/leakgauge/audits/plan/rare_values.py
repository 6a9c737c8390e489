"""Adds the run that replaces each record's rare categories and words."""

from dataclasses import replace

import numpy as np

from leakgauge.audits.plan.budget import why_too_costly
from leakgauge.audits.plan.needs import unmet_need
from leakgauge.audits.plan.runs import RARE_VALUES, AuditPlan, PlannedRun
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.methods.rare_values import RareValues, Replaced, replacements
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset

_FEWEST_RECORDS = 10  # with such values. Fewer could not beat chance


def is_loaded_here(setup: AuditSetup) -> bool:
    return setup.source.needs_inputs and not setup.is_live


def answers(setup: AuditSetup, records: Dataset) -> bool:
    """Whether a model that is loaded here takes these records."""
    description = setup.description
    endpoint = "score" if "score" in description.endpoints else "label"
    try:
        inputs = records.shaped_for(description.spec, "The model").inputs()
        with setup.source.connect("checks") as target:
            replies, *_ = BudgetedTarget(target).ask(endpoint, inputs)
    except LeakgaugeError:
        return False
    return len(replies) == len(records)


def with_rare_values_run(setup: AuditSetup, plan: AuditPlan) -> AuditPlan:
    """Gives the plan with that run after its others, or with the reason why it is left out.

    The plan stays as it is where the run could show nothing.
    """
    if RARE_VALUES in plan.runs or not _could_show_something(setup):
        return plan
    columns = replacements(setup.records.candidates)
    refusing = tuple(name for name, column in columns.items() if _is_refused(setup, column))
    method = RareValues(skip=refusing)
    run = PlannedRun(
        method=RARE_VALUES,
        endpoint=method.needs().endpoint,
        top=len(setup.records.candidates),
        price=method.price(setup.context),
        options=method.options(),
    )
    reason = unmet_need(setup, method.needs()) or why_too_costly(setup, plan, run)
    if len(refusing) == len(columns):
        reason = "the model refuses values that it does not know"
    if reason:
        return replace(plan, left_out={**plan.left_out, RARE_VALUES: reason})
    return replace(plan, runs={**plan.runs, RARE_VALUES: run})


def _is_refused(setup: AuditSetup, column: Replaced) -> bool:
    """Tries one record, since a refusal in the run would end it for the other columns too."""
    record = column.versions[0].take(np.flatnonzero(column.is_changed)[:1])
    return is_loaded_here(setup) and not answers(setup, record)


def _could_show_something(setup: AuditSetup) -> bool:
    # A pretrained model's tokens were not learned from the members.
    if setup.description.spec.reads_tokens or setup.base is not None or setup.source.is_heavy:
        return False
    changed = [column.is_changed for column in replacements(setup.records.candidates).values()]
    return bool(np.any(changed, axis=0).sum() >= _FEWEST_RECORDS)
