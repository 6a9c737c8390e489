"""Tells the owner what `harden` will try, and how long that should take."""

from contextlib import suppress
from typing import NamedTuple

from leakgauge.audits.plan.forecast import (
    expected_seconds,
    forecast,
    parallel_workers,
    reference_times,
)
from leakgauge.common.quantities import roughly
from leakgauge.references.folder import design_for
from leakgauge.remedies.plan import HardenPlan
from leakgauge.remedies.search import FINALISTS, model_counts
from leakgauge_models.common import LeakgaugeError

_CLIMBED = 0.6  # the share of a ladder that is tried, as a rule


class _Seconds(NamedTuple):
    in_all: float
    first_audit: float


def harden_forecast(plan: HardenPlan) -> str:
    """Gives one line on the plan, one on its time, and any that the two audits need."""
    setup = plan.audit.setup
    few, many = model_counts(design_for(setup.references.share).round_size)
    options = sum(len(ladder) for ladder in plan.ladders)
    steps = (
        f"Plan: audit the model; try up to {options} options on {few} models each, and the best on "
        f"{many}; then train the new model and audit it."
    )
    if plan.canary_models:
        steps += f" Last, train {2 * plan.canary_models} models with canaries."
    seconds = _seconds(plan, few, many)
    audits = seconds.in_all / seconds.first_audit
    lines = [
        steps,
        f"Expect roughly {roughly(seconds.in_all)}, or {audits:.0f} times as long as one audit.",
    ]
    if setup.deployed is not None:
        lines.append(
            "With no non-members, each audit attacks a stand-in that is trained on three "
            "quarters of the members. The new model itself is trained on them all."
        )
    if setup.is_live:
        lines.append(f"The first audit: {forecast(setup, plan.audit.plan, 0)}")
    return "\n".join(lines)


def _seconds(plan: HardenPlan, few: int, many: int) -> _Seconds:
    """Estimates the time, where each option is tried on `few` models and the best on `many`."""
    setup = plan.audit.setup
    unchanged = reference_times(setup, plan.trainer).training
    trials = slowest = 0.0
    for ladder in plan.ladders:
        with suppress(LeakgaugeError):  # an option that cannot be trained is only left out
            typical = ladder[len(ladder) // 3].applied_to(plan.trainer)
            one_model = reference_times(setup, typical).training
            slowest = max(slowest, one_model)
            trials += one_model * few * max(1, _CLIMBED * len(ladder))
    trials += unchanged * many + slowest * (many - few) * FINALISTS
    trials += (unchanged + slowest) * plan.canary_models

    workers = parallel_workers(setup)
    first_audit = expected_seconds(setup, plan.audit.plan, plan.audit.seconds_a_query)
    slower_references = max(0, slowest - unchanged) * setup.references.count / workers
    second_audit = first_audit + slower_references
    return _Seconds(first_audit + trials / workers + slowest + second_audit, first_audit)
