"""The quality of a pool of classes is compared, and does not show how small one of them is."""

from dataclasses import replace

import numpy as np
import pytest

from leakgauge.audits.judge.groups import POOLED
from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.series import comparison_document
from simulations import audit_of_scores

SIZES = {"well": 570, "sick": 325, "kuru": 5}  # of the members, and of the non-members
LABELS = np.tile(np.repeat([0, 1, 2], list(SIZES.values())), 2)
MEMBER = np.arange(len(LABELS)) < len(LABELS) // 2


def audit_with(right):
    """An audit that pools two classes, of a model that gets so many of each class right."""
    scores = np.random.default_rng(0).normal(size=len(LABELS))
    audit = audit_of_scores(scores, MEMBER, np.minimum(LABELS, 1), ["well", POOLED])
    wrong = [np.arange(size) >= hits for size, hits in zip(SIZES.values(), right, strict=True)]
    errors = np.where(MEMBER, np.nan, np.tile(np.concatenate(wrong), 2))
    outcomes = replace(audit.outcomes, classes=tuple(SIZES), labels=LABELS, errors=errors)
    return replace(audit, outcomes=outcomes)


@pytest.fixture(scope="module")
def comparison():
    return Comparison(audit_with([414, 226, 0]), audit_with([486, 171, 0]))


def test_a_fall_in_the_pool_has_its_row(comparison):
    by_class = {change.group: change for change in comparison.accuracy if change.group}
    assert list(by_class) == ["well", POOLED] and by_class[POOLED].is_loss
    assert wording.from_to(by_class[POOLED]) == f"from {226 / 330:.1%} to {171 / 330:.1%}"


def test_the_shared_figures_fit_a_small_class_of_many_sizes(comparison):
    rows = comparison_document(comparison)["accuracy"]
    balanced, well = (rows[place]["before"]["value"] for place in (1, 2))
    assert (balanced, well) == (0.47, 0.726)
    fitting = [size for size in range(1, 20) if round((well + 226 / (330 - size)) / 3, 2) == 0.47]
    assert len(fitting) >= 5
    _, table = wording.tables(comparison)
    assert table.rows[1][1].startswith("47% (") and table.rows[1][3].startswith("-1 point (")


def test_changes_are_still_judged_on_exact_figures(comparison):
    assert comparison.accuracy[1].size == pytest.approx((72 / 570 - 55 / 325) / 3)
