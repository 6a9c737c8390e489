"""A plain audit of a model that harden wrote finds what harden's own second audit did."""

import json

from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge.audits.preparing import prepared
from leakgauge.remedies.audit_options import for_new_model
from leakgauge.remedies.options import Option
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.distillation import Distillation
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import planned, written

TABLE = noisy_table(200, 3)


def test_it_has_the_same_references_and_the_same_figures(tmp_path):
    forest = fit_first_half(RandomForestClassifier(3, random_state=0), TABLE)
    old = saved(forest, tmp_path / "old.skops")
    given = halves(TABLE, tmp_path) | {"label": "label", "pairs": 2, "workers": 1}
    with planned(old, given, tmp_path / "safer") as (plan, options):
        options.out.mkdir(exist_ok=True)
        curve = Curve(slope=1.5, offsets=(("0", 0.1), ("1", -0.1)), floor=0.003)
        option = Option({"max_depth": 4}, distillation=Distillation(folds=2), curve=curve)
        new, trainer = written(plan, options, option), option.applied_to(plan.trainer)
        with prepared(for_new_model(options, new, trainer), trainer) as audit:
            audit.run()
    own = json.loads((options.out / "after" / "report.json").read_text())

    later = leakgauge.audit(new, out=tmp_path / "later", **given)

    made_by = "4 references cloned from model.skops, by distillation, then calibrated"
    assert later.figures["references"]["made_by"] == made_by
    assert not later.doubts
    for figure in ("finding", "auc", "upper_bound", "groups"):
        assert later.figures[figure] == own[figure]
