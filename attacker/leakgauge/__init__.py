"""How many queries does it take to learn who was in a model's training set?

The names in `__all__` are the whole public API. They load on first use, to keep start-up quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "Estimate": "leakgauge.runs.plan",
    "InferenceTarget": "leakgauge.targets.inference",
    "LeakgaugeError": "leakgauge_models.errors",
    "LocalTarget": "leakgauge.targets.local",
    "RemoteTarget": "leakgauge.targets.remote",
    "Report": "leakgauge.reports.page",
    "Run": "leakgauge.runs.stored",
    "attack": "leakgauge.api",
    "audit": "leakgauge.audits.runner",
    "demo": "leakgauge.demonstration",
    "estimate": "leakgauge.api",
    "rank": "leakgauge.api",
    "report": "leakgauge.reports.comparison",
    "study": "leakgauge.studies.runner",
    "traffic": "leakgauge.ordinary_traffic",
}
__all__ = [
    "Estimate",
    "InferenceTarget",
    "LeakgaugeError",
    "LocalTarget",
    "RemoteTarget",
    "Report",
    "Run",
    "attack",
    "audit",
    "demo",
    "estimate",
    "rank",
    "report",
    "study",
    "traffic",
]

if TYPE_CHECKING:
    from leakgauge.api import attack, estimate, rank
    from leakgauge.audits.runner import audit
    from leakgauge.demonstration import demo
    from leakgauge.ordinary_traffic import traffic
    from leakgauge.reports.comparison import report
    from leakgauge.reports.page import Report
    from leakgauge.runs.plan import Estimate
    from leakgauge.runs.stored import Run
    from leakgauge.studies.runner import study
    from leakgauge.targets.inference import InferenceTarget
    from leakgauge.targets.local import LocalTarget
    from leakgauge.targets.remote import RemoteTarget
    from leakgauge_models.errors import LeakgaugeError
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'leakgauge' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
