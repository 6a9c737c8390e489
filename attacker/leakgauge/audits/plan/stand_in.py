"""Turns the audit of a model with no non-members into an audit of its recipe."""

from dataclasses import replace
from pathlib import Path

from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.audits.sources.stand_in import DeployedModel, train_stand_in
from leakgauge_models.common import LeakgaugeError, stage


def with_stand_in(setup: AuditSetup, scratch: Path) -> AuditSetup:
    """Trains a stand-in, and puts it in the model's place. The model is kept for one check."""
    options, source, records = setup.options, setup.source, setup.records
    trainer = setup.references.trainer
    if not options.pairs:
        raise LeakgaugeError(
            "With no non-members, the audit trains models like yours, so it needs 2 or more "
            "--pairs."
        )
    if trainer is None or not setup.references.matched:
        raise LeakgaugeError(
            "With no non-members, the audit must train a model like yours, and "
            f"{source.name} does not show how. Give records that it never saw with --non-members "
            "or as test rows of --data, or its estimator with --like, or your training function "
            "with --trainer."
        )
    deployed = DeployedModel(source, setup.description, setup.quota)
    if options.dry_run and isinstance(source, HostedModel):
        return replace(setup, deployed=deployed)  # the stand-in would get the very same plan

    # The stand-in learns from our reading of the files, so only the model can show that wrong.
    if direct := source.call_directly(records):
        source.remarks += tuple(direct.remarks)
    records = replace(records, as_pandas=())
    with stage("Training a stand-in for the model", options.progress):
        stand_in = train_stand_in(source, trainer, records, options, scratch)
    return replace(
        setup,
        source=stand_in,
        description=stand_in.prepare(records),
        records=records,
        quota=None,
        deployed=deployed,
    )
