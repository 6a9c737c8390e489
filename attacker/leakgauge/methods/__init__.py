"""Ways to score a record, by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leakgauge.methods import baselines
from leakgauge.methods.attack_r import AttackR
from leakgauge.methods.base import Method
from leakgauge.methods.by_search import BySearch
from leakgauge.methods.label_probe import LabelProbe
from leakgauge.methods.learned import Learned
from leakgauge.methods.lira import Lira, OfflineLira
from leakgauge.methods.quantile import Quantile
from leakgauge.methods.rmia import OfflineRmia, Rmia
from leakgauge.methods.seq import Seq
from leakgauge.searches.base import Search
from leakgauge.searches.hop_skip_jump import HopSkipJump
from leakgauge.searches.label_walk import LabelWalk
from leakgauge.searches.pgd import PGD
from leakgauge.searches.simba import SimBA
from leakgauge_models.common import LeakgaugeError, choose


@dataclass(frozen=True)
class _Searching:
    search: type[Search]
    measure: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    calibrated_if_possible: bool = False


METHODS: dict[str, type[Method] | _Searching] = {
    "loss": baselines.Loss,
    "learned": Learned,
    "lira": Lira,
    "lira-offline": OfflineLira,
    "rmia": Rmia,
    "rmia-offline": OfflineRmia,
    "attack-r": AttackR,
    "seq": Seq,
    "quantile": Quantile,
    "softmax": baselines.Softmax,
    "entropy": baselines.Entropy,
    "modified-entropy": baselines.ModifiedEntropy,
    "imia-simba": _Searching(SimBA, "counts"),
    "imia-hsja": _Searching(HopSkipJump, "counts"),
    "imia-pgd": _Searching(PGD, "counts"),
    "boundary-hsja": _Searching(HopSkipJump, "distances", {"rho": 0}),
    "boundary-pgd": _Searching(PGD, "distances"),
    "correctness": baselines.Correctness,
    "label-probe": LabelProbe,
    "label-walk": _Searching(LabelWalk, "counts", calibrated_if_possible=True),
}


def make_method(name: str, options: Mapping[str, Any], has_references: bool) -> Method:
    entry = choose("method", name, METHODS)
    searching = isinstance(entry, _Searching)
    fields = (entry.search if isinstance(entry, _Searching) else entry).model_fields
    known = [*fields, "calibrate"] if searching else [*fields]
    if unknown := [option for option in options if option not in known]:
        offered = f"It has: {', '.join(known)}." if known else "It has none."
        raise LeakgaugeError(f"{name} has no option {unknown[0]!r}. {offered}")
    if not isinstance(entry, _Searching):
        return entry.checked(options, name)
    given = {**entry.defaults, **options}
    calibrate = given.pop("calibrate", entry.calibrated_if_possible and has_references)
    search = entry.search.checked(given, name)
    return BySearch.checked(
        {"search": search, "measure": entry.measure, "calibrate": calibrate}, name
    )
