"""An honest client, which shows whether the monitor raises false alarms."""

from leakgauge.targets import BudgetedTarget, Exposure, Target
from leakgauge_models.data import Dataset

ORDINARY_CLIENT = "ordinary"
_MAX_ORDINARY = 2000


def send_ordinary(target: Target, records: Dataset) -> Exposure:
    """Sends records as an honest client would, and gives what the monitor made of them."""
    wire = BudgetedTarget(target, None, target.describe(records))
    sample = records.take(slice(_MAX_ORDINARY)).shaped_for(wire.description.spec, "The model")
    for batch in sample.batches(256):
        wire.ask(wire.description.endpoints[0], batch)
    if wire.failure is not None:
        raise wire.failure
    return target.exposure(wire.traffic.run)
