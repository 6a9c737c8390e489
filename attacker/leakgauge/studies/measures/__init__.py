"""The metrics that a study may ask for, by name: such as auc, tpr@0.1% or mqb-100@0.1%."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from leakgauge.common.quantities import parse_rate
from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.file import NONE, Experiment
from leakgauge.studies.measures import alarms, costs, leakage
from leakgauge_models.common import LeakgaugeError, choose


class Uses(Enum):
    """Which queries a metric needs to have been made."""

    NO_QUERY = auto()
    HELD_OUT_LABELS = auto()
    SELECTION = auto()
    WHOLE_RANKING = auto()
    LIVE_RUN = auto()


@dataclass(frozen=True)
class Measure:
    """A metric. `compute` takes what `takes` names, and gives a number, or words if none."""

    compute: Callable[..., float | str]
    form: str
    uses: Uses = Uses.SELECTION
    takes: tuple[str, ...] = ()
    needs_threshold: bool = False
    # Read from the name, as in "mqb-100@0.1%" and "tapc-auc@0.8".
    rate: float = 0.0
    number: int = 0
    goal: float = 0.0

    def of(self, result: CellResult) -> float | str:
        value = self.compute(result, *(getattr(self, name) for name in self.takes))
        return value if isinstance(value, str) else float(value)


_COUNT = ",.0f"
_SHARE = ".1%"
_RATE = ("rate",)
_WHOLE = Uses.WHOLE_RANKING
MEASURES = {
    "auc": Measure(leakage.auc, ".3f"),
    "accuracy": Measure(leakage.accuracy, _SHARE, needs_threshold=True),
    "tpr": Measure(leakage.tpr, _SHARE, takes=_RATE, needs_threshold=True),
    "fpr": Measure(leakage.fpr, ".2%", takes=_RATE, needs_threshold=True),
    "found": Measure(leakage.found, _COUNT, takes=_RATE, needs_threshold=True),
    "false": Measure(leakage.false, _COUNT, takes=_RATE, needs_threshold=True),
    "tapc-auc@GOAL": Measure(leakage.tapc_auc, _COUNT, _WHOLE, ("goal",)),
    "tapc-accuracy@GOAL": Measure(
        leakage.tapc_accuracy, _COUNT, _WHOLE, ("goal",), needs_threshold=True
    ),
    "mqb-N": Measure(leakage.mqb, _COUNT, _WHOLE, ("number", "rate"), needs_threshold=True),
    "mqb-queries-N": Measure(
        leakage.mqb_queries, _COUNT, _WHOLE, ("number", "rate"), needs_threshold=True
    ),
    "mqb-saving-N": Measure(
        leakage.mqb_saving, _SHARE, _WHOLE, ("number", "rate"), needs_threshold=True
    ),
    "recurring-N": Measure(leakage.recurring, _SHARE, Uses.NO_QUERY, ("number",)),
    "queries": Measure(costs.queries, _COUNT),
    "setup-share": Measure(costs.setup_share, _SHARE),
    "queries-per-record": Measure(costs.queries_per_record, ",.1f"),
    "ms-per-record": Measure(costs.milliseconds_per_record, ",.2f"),
    "iterations": Measure(costs.iterations, ",.1f"),
    "at-cap": Measure(costs.share_at_cap, _SHARE),
    "member-accuracy": Measure(costs.member_accuracy, _SHARE, Uses.NO_QUERY),
    "served-accuracy": Measure(costs.served_accuracy, _SHARE, Uses.HELD_OUT_LABELS),
    "matched": Measure(alarms.matched_share, _SHARE, Uses.LIVE_RUN),
    "first-alarm": Measure(alarms.first_alarm_at, _COUNT, Uses.LIVE_RUN),
    "found-before-alarm": Measure(alarms.found_before_alarm, _COUNT, Uses.LIVE_RUN),
    "blocked-at": Measure(alarms.block_at, _COUNT, Uses.LIVE_RUN),
    "found-before-block": Measure(alarms.found_before_block, _COUNT, Uses.LIVE_RUN),
    "effect": Measure(alarms.effect_of_limit, "", Uses.LIVE_RUN),
}


def parse_measure(name: str, experiment: Experiment) -> Measure:
    """Finds a metric by name, with the number, rate or goal that the name holds."""
    base, _, argument = name.lower().partition("@")
    number = re.search(r"-([1-9]\d{0,8})$", base)
    key = f"{base[: number.start()]}-N" if number else base
    takes_goal = f"{key}@GOAL" in MEASURES
    measure = choose("metric", f"{key}@GOAL" if takes_goal else key, MEASURES)
    if takes_goal and not re.fullmatch(r"0?\.\d+|1(\.0*)?", argument):
        raise LeakgaugeError(f"{name} needs a goal from 0 to 1, as in {key}@0.8.")
    if argument and not takes_goal and "rate" not in measure.takes:
        raise LeakgaugeError(f"{base} takes nothing after @.")
    return replace(
        measure,
        rate=parse_rate(argument if argument and not takes_goal else experiment.fpr, name),
        number=int(number[1]) if number else 0,
        goal=float(argument) if takes_goal else 0.0,
    )


def is_live(experiment: Experiment) -> bool:
    """Whether each cell needs a real run, as alarms and limits depend on all that it sent."""
    uses = {parse_measure(metric, experiment).uses for metric in experiment.metrics}
    limited = set(experiment.limits) != {NONE} or experiment.tolerated is not None
    return limited or experiment.best_attacker or Uses.LIVE_RUN in uses
