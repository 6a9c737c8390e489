"""The search's estimates and choices, on trial models that are really trained."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score, brier_score_loss, roc_auc_score

import leakgauge
from leakgauge.remedies import runner
from leakgauge.remedies.estimates import OptionEstimate
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.trial_quality import Drop
from leakgauge.remedies.variants import best_variant
from leakgauge_models.tasks.traits import ACCURACY, BALANCED, BRIER, ROC_AUC
from one_process import one_process
from owners import fit_first_half, halves, rare_class_table, saved
from remedy_steps import offer_only

LIMITS = {BALANCED: 0.02, BRIER: 0.01}
STRONG, MILD = Option({"max_samples": 0.1}), Option({"max_samples": 0.4})


def estimate(balanced, brier):
    drops = {BALANCED: Drop(balanced, 0.005), BRIER: Drop(brier, 0.001)}
    return OptionEstimate(4, 0.05, 0.1, {}, drops)


@pytest.mark.parametrize(
    ("drops", "expected"),
    [
        pytest.param([(0, 0.001), (0, -0.02), (-0.02, -0.01)], 0, id="no curve is needed"),
        pytest.param([(0, 0.006), (0, 0), (-0.02, 0.001)], 1, id="shifted within the limit"),
        pytest.param([(0, 0.006), (0, 0.0055), (0, 0.007)], 0, id="a curve would not mend it"),
        pytest.param([(0.1, 0.05), (0.05, 0), (0, 0.002), (-0.01, 0.003)], 2, id="the least tilt"),
        pytest.param([(0.1, 0.05), (0.05, 0), (0.03, 0.012), (0, 0.03)], 2, id="the nearest"),
    ],
)
def test_a_curve_is_used_where_it_is_needed_and_tilted_no_more_than_that(drops, expected):
    variants = {Option(): estimate(*pair) for pair in drops}
    assert best_variant(variants, LIMITS) is list(variants)[expected]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    table = rare_class_table(1200)
    folder = tmp_path_factory.mktemp("search")
    own = fit_first_half(RandomForestClassifier(20, random_state=0), table)
    searches = []
    run = runner.HardenRunner._searched
    with one_process(), pytest.MonkeyPatch.context() as patch:
        offer_only(patch, lambda *_: [[STRONG, MILD]])
        patch.setattr(runner, "_MAX_MISSES", 0)
        patch.setattr(
            runner.HardenRunner,
            "_searched",
            lambda self, search: searches.append(search) or run(self, search),
        )
        leakgauge.harden(
            saved(own, folder / "own.skops"),
            **halves(table),
            out=folder / "safe",
            max_accuracy_drop="10%",
            pairs=2,
            methods=["rmia"],
            canaries=0,
        )
    return searches[0]


def measured(trials, option, count, records):
    """scikit-learn's measures of the trial models, on those of `records` that each did not see."""
    rung = Option(option.settings)
    unseen = [records & ~trials.trained(index) for index in range(count)]
    logits = np.concatenate([trials.outputs(rung, count)[n][rows] for n, rows in enumerate(unseen)])
    labels = np.concatenate([trials.candidates.y[rows] for rows in unseen])
    if option.curve:
        logits = option.curve.apply(logits, trials.candidates.classes)
    scores = softmax(logits.astype(float), axis=1)
    return {
        ACCURACY: accuracy_score(labels, scores.argmax(axis=1)),
        BALANCED: balanced_accuracy_score(labels, scores.argmax(axis=1)),
        ROC_AUC: roc_auc_score(labels, scores.round(6), multi_class="ovr"),
        BRIER: -brier_score_loss(labels, scores),
    }


def test_an_options_cost_is_that_of_its_calibrated_models_on_members_they_never_saw(search):
    trials, chosen = search.assessor.trials, search.chosen
    assert chosen.curve.slope > 1, "small samples draw a forest's scores together"
    members = np.char.startswith(trials.candidates.ids.astype(str), "members/")
    unchanged, hardened = (measured(trials, each, 8, members) for each in (UNCHANGED, chosen))
    for name in unchanged:
        drops = (search.estimates[each].drops[name].value for each in (chosen, UNCHANGED))
        assert np.subtract(*drops) == pytest.approx(unchanged[name] - hardened[name], abs=0.002)


def test_one_models_miss_rules_out_that_model_and_no_other(search):
    missed = search.chosen
    again = search.after_miss({**dict.fromkeys(search.limits, 0.0), ROC_AUC: 0.5})
    again.run(lambda _, tasks, __: [task(search.assessor.trials.folder) for task in tasks])
    (retried,) = (option for option in again.tried if option.trains_like(missed))
    assert again.estimates[retried].drops[ROC_AUC].value == pytest.approx(0.5, abs=0.01)
    assert again.chosen.settings == MILD.settings != missed.settings
    assert again.estimates[again.chosen].drops[ROC_AUC].value < 0.1
