"""What `harden` tells users to share follows the audit's rule for small groups."""

import pandas as pd
import pytest
import skops.io
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import strict_json
from leakgauge.remedies import estimators
from leakgauge.remedies.options import Option
from owners import fit_first_half, halves, noisy_table
from privacy import SHAREABLE, mode
from remedy_steps import offer_only

pytestmark = pytest.mark.usefixtures("in_process")


def hardened(out, monkeypatch, rare):
    """Of a tree, with `rare` members and as many non-members in the class "kuru"."""
    ladders_for = estimators.ladders_for

    def weighted_or_broken(*given):
        weighted = [each for each in ladders_for(*given) if "class_weight" in each[0].settings]
        # scikit-learn's error quotes the value, as others' quote a record's.
        return [weighted[0], [Option({"class_weight": [*given[1].classes, "kuru"]})]]

    offer_only(monkeypatch, weighted_or_broken)
    table = noisy_table(400)
    table["label"] = table["label"].map({0: "well", 1: "ill"})
    table.loc[table.index % 200 < rare, "label"] = "kuru"
    own = fit_first_half(DecisionTreeClassifier(random_state=0), table)
    given = {"pairs": 2, "methods": ["rmia"], "max_accuracy_drop": "30%", **halves(table)}
    return own, leakgauge.harden(own, out=out, **given)


def test_a_small_class_is_named_only_in_the_private_file(tmp_path, monkeypatch):
    own, made = hardened(tmp_path, monkeypatch, rare=2)
    shared = [file for file in tmp_path.rglob("*") if file.name in SHAREABLE]
    assert len(shared) == 10 and not [file for file in shared if "kuru" in file.read_text()]
    assert "kuru" not in made.text and "retraining.json" in made.text
    of_new_model = pd.read_csv(tmp_path / "after/risk.csv")
    assert made.risks["score"].equals(of_new_model["score"]) and "kuru" in set(made.risks["label"])
    assert made.figures["chosen"].endswith("strong class_weight")  # and not how many to one
    with pytest.raises(NameError, match="SEE_RETRAINING_JSON"):
        exec(made.figures["code"], {"model": clone(own)})

    private = strict_json(tmp_path / "retraining.json")
    exec(private["code"], {"model": (model := clone(own))})
    file = tmp_path / "model.skops"
    written = skops.io.load(file, skops.io.get_untrusted_types(file=file))
    assert model.get_params() == written.get_params() | {"random_state": 0}
    assert private["settings"]["class_weight"] == written.class_weight
    assert private["not_trained"].keys() == made.figures["not_trained"].keys() != set()
    assert mode(tmp_path / "retraining.json") == mode(file) == 0o600


def test_the_weights_of_classes_that_an_audit_names_are_on_the_page(tmp_path, monkeypatch):
    _, made = hardened(tmp_path, monkeypatch, rare=25)
    assert made.figures["code"] == strict_json(tmp_path / "retraining.json")["code"]
    assert made.figures["settings"]["class_weight"].keys() == {"ill", "kuru", "well"}
