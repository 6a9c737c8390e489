"""What a user is told when a reference cannot be trained."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge_models.common.errors import describe, some_of
from owners import fit_first_half, halves, noisy_table

LONG = "Every class needs more neighbours than this one has. " * 9


class Oversampling(LogisticRegression):
    def fit(self, x, y):
        if np.bincount(y).min() < 6:
            raise ValueError(LONG)
        return super().fit(x, y)


@pytest.mark.usefixtures("in_process")
def test_a_rare_class_is_named_as_the_cause_with_a_remedy(tmp_path):
    table = noisy_table(200)
    table.loc[[*range(7), 199], "label"] = 2
    model = fit_first_half(Oversampling(), table)
    message = r"\w\.? … It was given only .* rarest class has \d\. .*fewer neighbours.*--pairs 0\.$"
    with pytest.raises(LeakgaugeError, match=message):
        leakgauge.audit(model, **halves(table), pairs=2, methods=["lira"], out=tmp_path)


@pytest.mark.parametrize("lead", range(8))
def test_a_long_error_or_name_ends_with_a_whole_word(lead):
    text = f"{'x' * lead} {LONG}".strip()
    for shown in describe(ValueError(text)), some_of([text]).strip("'"):
        *_, last, gap = shown.split()
        assert len(shown) < len(text) and gap == "…" and last in LONG.split()
