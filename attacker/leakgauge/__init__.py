"""How many queries does it take to learn who was in a model's training set?

The names in `__all__`, and those of the module `retraining`, are the whole public API. These load
on first use, to keep start-up quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "AuditReport": "leakgauge.audits.write.audit_report",
    "ComparisonReport": "leakgauge.comparisons.comparison_report",
    "Estimate": "leakgauge.runs.estimates",
    "HardenReport": "leakgauge.remedies.harden_report",
    "Inconclusive": "leakgauge.reports.report",
    "InferenceTarget": "leakgauge.targets.remote.inference",
    "LeakgaugeError": "leakgauge_models.common.errors",
    "LocalTarget": "leakgauge.targets.local",
    "LookupResult": "leakgauge.lookups.result",
    "Match": "leakgauge.lookups.result",
    "RemoteTarget": "leakgauge.targets.remote.service",
    "Report": "leakgauge.reports.report",
    "Run": "leakgauge.runs.folder",
    "attack": "leakgauge.runs.api",
    "audit": "leakgauge.audits.api",
    "compare": "leakgauge.comparisons.api",
    "demo": "leakgauge.demos.api",
    "estimate": "leakgauge.runs.api",
    "harden": "leakgauge.remedies.api",
    "lookup": "leakgauge.lookups.api",
    "rank": "leakgauge.rankings.api",
    "report": "leakgauge.reports.api",
    "study": "leakgauge.studies.api",
    "traffic": "leakgauge.demos.traffic",
}
__all__ = [
    "AuditReport",
    "ComparisonReport",
    "Estimate",
    "HardenReport",
    "Inconclusive",
    "InferenceTarget",
    "LeakgaugeError",
    "LocalTarget",
    "LookupResult",
    "Match",
    "RemoteTarget",
    "Report",
    "Run",
    "attack",
    "audit",
    "compare",
    "demo",
    "estimate",
    "harden",
    "lookup",
    "rank",
    "report",
    "study",
    "traffic",
]

if TYPE_CHECKING:
    from leakgauge.audits.api import audit
    from leakgauge.audits.write.audit_report import AuditReport
    from leakgauge.comparisons.api import compare
    from leakgauge.comparisons.comparison_report import ComparisonReport
    from leakgauge.demos.api import demo
    from leakgauge.demos.traffic import traffic
    from leakgauge.lookups.api import lookup
    from leakgauge.lookups.result import LookupResult, Match
    from leakgauge.rankings.api import rank
    from leakgauge.remedies.api import harden
    from leakgauge.remedies.harden_report import HardenReport
    from leakgauge.reports.api import report
    from leakgauge.reports.report import Inconclusive, Report
    from leakgauge.runs.api import attack, estimate
    from leakgauge.runs.estimates import Estimate
    from leakgauge.runs.folder import Run
    from leakgauge.studies.api import study
    from leakgauge.targets.local import LocalTarget
    from leakgauge.targets.remote.inference import InferenceTarget
    from leakgauge.targets.remote.service import RemoteTarget
    from leakgauge_models.common import LeakgaugeError
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'leakgauge' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
