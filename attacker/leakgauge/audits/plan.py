"""Which runs an audit makes, fixed before any result is seen, and what they should cost."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loky import cpu_count

from leakgauge.common.quantities import parse_size
from leakgauge.methods import METHODS, make_method
from leakgauge.methods.base import AttackContext
from leakgauge.references.trainer_choice import Maker
from leakgauge.targets.base import Description
from leakgauge_models.common import LeakgaugeError, choose, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.training.recipe import Recipe

_USUAL = ("lira", "rmia", "loss", "imia-pgd", "label-walk")
_MAX_SEARCHED, _TRIAL_RECORDS, _START_UP_SECONDS = 1000, 1000, 20


@dataclass(frozen=True)
class Step:
    method: str
    endpoint: str
    top: int
    min_queries: int
    max_queries: int


@dataclass
class AuditPlan:
    steps: dict[str, Step] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # a method, and why

    def queries(self) -> tuple[int, int]:
        steps = self.steps.values()
        return sum(step.min_queries for step in steps), sum(step.max_queries for step in steps)


def plan_audit(
    description: Description, context: AttackContext, methods: Sequence[str] | None, top: int | str
) -> AuditPlan:
    """One-query methods score every record, and searches the top of the ranking."""
    everyone, plan = len(context.candidates), AuditPlan()
    ranked = min(everyone, parse_size(top, everyone))
    for name in dict.fromkeys(methods or _usual_for(context.candidates)):
        choose("method", name, METHODS)
        method = make_method(name, {}, has_references=True)
        needs, (minimum, maximum, setup) = method.needs(), method.price(context)
        if needs.endpoint not in description.endpoints:
            plan.left_out[name] = f"the model offers no {needs.endpoint} endpoint"
        elif needs.auxiliary > len(context.auxiliary or ()):
            plan.left_out[name] = "it needs --auxiliary records"
        else:
            sizes = {name: everyone if maximum == 1 else min(ranked, _MAX_SEARCHED)}
            if not plan.steps and maximum == 1 and ranked < everyone:
                sizes = {f"{name}-top": ranked, **sizes}
            for run, size in sizes.items():
                queries = setup + size * minimum, setup + size * maximum
                plan.steps[run] = Step(name, needs.endpoint, size, *queries)
    if not plan.steps or (methods and plan.left_out):
        reasons = (f"{name} cannot run: {why}." for name, why in plan.left_out.items())
        raise LeakgaugeError(" ".join(reasons))
    return plan


def _usual_for(candidates: Dataset) -> list[str]:
    spec = candidates.spec
    can_move = any(low < high for low, high in zip(spec.low, spec.high, strict=True))
    return [*_USUAL] if can_move else [*_USUAL[:3], "correctness"]


def rough_seconds(
    maker: Maker, candidates: Dataset, pairs: int, workers: int | None, plan: AuditPlan
) -> float:
    """For the references. One is trained on a sample, which also shows a fault in `maker` early."""
    half = len(candidates) // 2
    sample = candidates.take(slice(min(half, max(_TRIAL_RECORDS, half // 10))))
    repeats: float = half / len(sample)
    if isinstance(maker, Recipe):
        from leakgauge_models.training.loop import train

        ends: list[float] = []
        brief = maker.changed(epochs=2)
        train(
            brief, candidates.spec, sample, rng_for(0), lambda _: ends.append(time.perf_counter())
        )
        # The first epoch also pays for starting up; a reference is run on its records after each.
        one, a_query = 1.5 * maker.epochs * (ends[1] - ends[0]) * repeats, 0.0
    else:
        started = time.perf_counter()
        model: Any = maker.recipe.model_of(maker.fit(sample, 0), candidates)
        fitted = time.perf_counter()
        model.logits(sample.inputs(slice(_TRIAL_RECORDS)))
        a_query = (time.perf_counter() - fitted) / min(len(sample), _TRIAL_RECORDS)
        one = (fitted - started) * repeats + a_query * len(candidates)
    searched = sum(step.max_queries - step.min_queries for step in plan.steps.values())
    rounds = math.ceil(2 * pairs / (workers or cpu_count()))
    return _START_UP_SECONDS + rounds * one + 2 * pairs * searched * a_query


def roughly(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{round(seconds / length):,} {unit}"
    return "1 minute"
