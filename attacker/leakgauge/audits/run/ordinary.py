"""An honest client, which shows whether the monitor raises false alarms."""

from leakgauge.targets import BudgetedTarget, Exposure, Target
from leakgauge_models.data import Dataset

ORDINARY_CLIENT = "ordinary"
_MAX_QUERIES = 2000


def send_ordinary(target: Target, records: Dataset) -> Exposure:
    """Sends records as an honest client would, and gives what the monitor made of them."""
    description = target.describe(records)
    client = BudgetedTarget(target, None, description)
    sample = records.take(slice(_MAX_QUERIES)).shaped_for(description.spec, "The model")
    for batch in sample.batches(256):
        client.ask(description.endpoints[0], batch)
    if client.failure is not None:
        raise client.failure
    return target.exposure(client.traffic.run)
