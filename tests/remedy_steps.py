"""The steps of harden without its search, which is most of its time."""

from contextlib import contextmanager
from unittest.mock import patch

import leakgauge
from leakgauge.audits.preparing import prepared
from leakgauge.remedies import distilling, estimators
from leakgauge.remedies.audit_options import for_new_model, for_old_model
from leakgauge.remedies.new_model import write_model
from leakgauge.remedies.plan import HardenPlan


def harden_options(**arguments):
    """The options and the goal that `harden` makes of these arguments."""
    with patch("leakgauge.remedies.api.run_harden", lambda *made: made):
        return leakgauge.harden(**arguments)


@contextmanager
def planned(model, files, out, epsilon=None, **more):
    options, goal = harden_options(
        **files | {"model": model, "out": out, "epsilon": epsilon, **more}
    )
    with prepared(for_old_model(options)) as audit:
        yield HardenPlan.of(audit, goal.privacy), options


def own_ladders(plan):
    """The ladders that only change the model's own settings."""
    return [ladder for ladder in plan.ladders if not ladder[0].distillation]


def offer_only(monkeypatch, ladders_for):
    """Has harden try only the ladders that this function gives for an estimator."""
    monkeypatch.setattr(estimators, "ladders_for", ladders_for)
    monkeypatch.setattr(distilling, "of_model", lambda *_: [])


def written(plan, options, option):
    trainer, folder = option.applied_to(plan.trainer), options.out / "new"
    folder.mkdir(exist_ok=True)
    write_model(trainer, plan.audit.setup.records, options.model.model, 0, folder)
    (path,) = folder.iterdir()
    return path


def rewritten(plan, options, option):
    """The new model's path, once an audit has opened it and checked it."""
    path, trainer = written(plan, options, option), option.applied_to(plan.trainer)
    with prepared(for_new_model(options, path, trainer), trainer):
        return path
