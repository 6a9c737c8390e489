"""An honest client, which shows whether the monitor raises false alarms."""

from leakgauge.audits.plan.careful import split_non_members
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.sources import Connect
from leakgauge.targets import BudgetedTarget, Exposure
from leakgauge_models.common import stage

ORDINARY_CLIENT = "ordinary"
_MAX_QUERIES = 2000


def send_ordinary(setup: AuditSetup, connect: Connect, client_name: str) -> Exposure:
    """Sends non-members as an honest client would, and gives what the monitor made of them."""
    records = setup.records.candidates.take(split_non_members(setup).judging)
    with (
        stage("Sending ordinary queries", setup.options.progress, announced=False),
        connect(client_name) as target,
    ):
        description = target.describe(records)
        client = BudgetedTarget(target, None, description)
        sample = records.take(slice(_MAX_QUERIES)).shaped_for(description.spec, "The model")
        for batch in sample.batches(256):
            client.ask(description.endpoints[0], batch)
        if client.failure is not None:
            raise client.failure
        return target.exposure(client.traffic.run)
