"""The steps of harden without its search, which is most of its time."""

from contextlib import contextmanager

import leakgauge
from leakgauge.audits.preparing import prepared
from leakgauge.remedies.new_model import arguments_for, write_model
from leakgauge.remedies.plan import HardenPlan
from leakgauge_models.training.privacy import Privacy

DEFAULTS = leakgauge.harden.__wrapped__.__kwdefaults__


@contextmanager
def planned(model, files, out, epsilon=None, **more):
    given = DEFAULTS | files | {"model": model, "out": out / "before", **more}
    with prepared(given) as audit:
        yield HardenPlan.of(audit, Privacy.of(epsilon, None), False), given


def written(plan, given, option):
    trainer, folder = plan.trainer.with_settings(option.settings), given["out"].parent / "new"
    folder.mkdir(exist_ok=True)
    write_model(trainer, plan.audit.plan.records, given["model"], 0, folder)
    (path,) = folder.iterdir()
    return path


def rewritten(plan, given, option):
    """The new model's path, once an audit has opened it and checked it."""
    path, trainer = written(plan, given, option), plan.trainer.with_settings(option.settings)
    with prepared(
        given | arguments_for(path, trainer, given["model"]) | {"trainer": None}, trainer
    ):
        return path
