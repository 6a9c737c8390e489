import numpy as np
import pytest

import leakgauge
from leakgauge.evaluation.metrics import auc


@pytest.mark.parametrize("method", ["imia-simba", "imia-pgd"])
def test_ties_at_the_cap_are_broken_and_nothing_else_moves(world, tmp_path, method):
    def attack(**options):
        given = {"references": world.refs, "top": 250, "fpr": "5%", "rehearsals": 400}
        given |= {"options": {"iterations": 5, **options}, "out": tmp_path, "overwrite": True}
        return leakgauge.attack(leakgauge.LocalTarget(world.target), method=method, **given)

    plain, by_margin, usual = attack(ties="KEEP"), attack(ties="margin"), attack()
    capped, member = plain.scores == 6, world.member(plain.ids)
    assert capped.sum() > 100 and not plain.flagged.any()
    for run in (by_margin, usual):
        assert np.floor(run.scores).tolist() == plain.scores.tolist()
        assert len({*run.scores[capped]}) > 0.95 * capped.sum()
        assert run.cost.queries == plain.cost.queries
    assert auc(usual.scores, member) > auc(plain.scores, member)
    assert (usual.flagged & member).sum() > 25 and usual.flagged[~member].mean() < 0.12
