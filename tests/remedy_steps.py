"""The steps of harden without its search, which is most of its time."""

from contextlib import contextmanager
from unittest.mock import patch

import leakgauge
from leakgauge.audits.preparing import prepared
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
