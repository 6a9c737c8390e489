from dataclasses import replace

import numpy as np
import pytest

import leakgauge
from leakgauge.evaluation.metrics import auc
from leakgauge.methods.base import AttackContext
from leakgauge.methods.quantile import Quantile
from leakgauge.oracles.target import TargetOracle
from leakgauge.references import References
from leakgauge.targets import BudgetedTarget


@pytest.mark.parametrize("source", ["auxiliary", "non_members"])
def test_it_sets_its_own_threshold_and_pays_for_each_non_member_once(world, tmp_path, source):
    target = leakgauge.LocalTarget(world.target)
    given = {"method": "quantile", "data": world.data, source: world.auxiliary}
    run = leakgauge.attack(target, fpr="5%", out=tmp_path / "run", **given)
    assert (run.cost.queries, run.cost.setup_queries) == (1600, 600)
    assert leakgauge.estimate(target, **given).most_queries == 1600
    member = world.member(run.ids)
    assert run.flagged[~member].mean() < 0.08 and run.flagged[member].mean() > 0.08


def test_it_names_what_it_lacks(world, tmp_path):
    with pytest.raises(leakgauge.LeakgaugeError, match="20 or more known non-members"):
        leakgauge.attack(
            leakgauge.LocalTarget(world.target), method="quantile", data=world.data, out=tmp_path
        )


@pytest.mark.parametrize("persons", [None, np.arange(1000) // 2])
def test_the_non_members_that_it_learns_from_score_as_other_records_do(world, persons):
    # The stranger saw none of them, so any difference would be the fit's own memory.
    records, is_known = replace(world.candidates, persons=persons), np.arange(1000) // 2 % 2 == 0
    context = AttackContext(records, None, References(), 0, non_member_rows=is_known.nonzero()[0])
    target = BudgetedTarget(leakgauge.LocalTarget(world.stranger))
    scores = (
        Quantile().prepare(TargetOracle(target, records, None), context)(np.arange(1000)).scores
    )
    assert target.queries == 1000 and auc(scores, is_known) == pytest.approx(0.5, abs=0.075)
    # The tails are heavy, so chance moves this by a fifth. A fit's memory takes it below a half.
    assert 2 / 3 < scores[is_known].std() / scores[~is_known].std() < 3 / 2
