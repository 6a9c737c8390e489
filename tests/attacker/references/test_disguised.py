"""Under a disguise, references are run on no more records than they must be, and only once."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from helpers import opened
from leakgauge.references import ReferenceFolder, References
from leakgauge.references.reference import Reference
from leakgauge.targets import ModelTarget
from leakgauge_models.common import read_arrays
from leakgauge_models.data import load_data
from leakgauge_models.inputs import Disguise
from leakgauge_models.training import ExternalRecipe
from owners import fit_first_half, halves, noisy_table, saved

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(1000)
FOREST = fit_first_half(RandomForestClassifier(50, random_state=0), TABLE)


def test_blind_disguises_need_no_reference_loaded_and_get_the_same_answers(tmp_path, monkeypatch):
    def refuse(*_):
        raise leakgauge.LeakgaugeError("These references could not be stored.")

    with monkeypatch.context() as patch:
        patch.setattr(ExternalRecipe, "load_model", refuse)
        patch.setattr("leakgauge.audits.run.refitting._MAX_SECONDS", -1)
        figures = leakgauge.audit(FOREST, pairs=2, out=tmp_path, **halves(TABLE)).figures
    attackers = [each["run"] for each in figures["careful_attacker"]["attackers"]]
    assert "careful-heavy-disguise" in attackers
    # The aimed ones need the models, so the audit must say that it has not tried them.
    assert figures["careful_attacker"]["crafted"] is None
    assert "do not rely on the alarm" in figures["summary"]["Would you have noticed?"][0]
    assert "tried: the model or its references could not" in str(figures["summary"])

    stored = References.load(ReferenceFolder(tmp_path / "references"))
    disguised = stored.queried_as(Disguise(noise=0.3), 1, 0)
    files = set(tmp_path.glob("references/derived/*"))
    for model in disguised.models:
        scores = model.load().predict(disguised.folder.candidates.inputs())
        replies = model.task.disclose(scores, model.disclosure, None)
        np.testing.assert_array_equal(model.replies(np.arange(1000))[:, 0], replies)
    assert set(tmp_path.glob("references/derived/*")) == files


def test_of_many_candidates_only_a_sample_and_the_top_are_run(tmp_path, monkeypatch):
    TABLE.to_csv(data := tmp_path / "all.csv", index=False)
    like = saved(FOREST, tmp_path / "forest.skops")
    references = leakgauge.rank(data, like=like, pairs=3, out=tmp_path / "references")
    target = ModelTarget(opened(FOREST, load_data(data)))
    given = {"method": "lira", "top": 40, "fpr": "10%", "disguise": "noise=0.3"}
    loads, load = [], Reference.load
    with monkeypatch.context() as patch:
        patch.setattr("leakgauge.references.folder._MAX_POOLED_IN_DISGUISE", 400)
        patch.setattr(Reference, "load", lambda model: loads.append(model.index) or load(model))
        sampled = leakgauge.attack(target, references=references, out=tmp_path / "some", **given)
    assert sorted(loads) == [*range(6)]
    known = [read_arrays(file)[0]["known"].sum() for file in references.glob("derived/view-*")]
    assert len(known) == 6 and max(known) < 600

    whole = leakgauge.attack(target, references=references, out=tmp_path / "all", **given)
    assert sampled.ids.tolist() == whole.ids.tolist()
    assert np.corrcoef(sampled.scores, whole.scores)[0, 1] > 0.99
