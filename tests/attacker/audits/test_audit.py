import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import strict_json
from leakgauge import Inconclusive
from leakgauge.audits.check.confounding import Control
from leakgauge.audits.read.records import Records
from leakgauge.evaluation.intervals import empirical_epsilon, precision_at, proportion
from leakgauge_models.common import rng_for
from leakgauge_models.data import Dataset, TableOptions
from leakgauge_models.networks.network import Network
from leakgauge_models.training import Recipe
from leakgauge_service.models.target_folder import train_target
from owners import features, forest, layers_of, patients, read_scores, write_onnx

PATIENTS = patients()
QUICK = {"pairs": 3, "methods": ["rmia"], "workers": 1}
TABLE = {"label": "outcome", "id": "patient", **QUICK}
ONE_QUERY = ["learned-top", "learned", "lira", "rmia", "loss"]


@pytest.fixture
def images(world, tmp_path):
    member = world.member(world.candidates.ids)
    files = {"members": tmp_path / "in.npz", "non_members": tmp_path / "out.npz"}
    for path, rows in zip(files.values(), (member, ~member), strict=True):
        world.candidates.take(rows).save(path)
    return {**files, "out": tmp_path / "report"}


@pytest.mark.parametrize(("found", "false", "epsilon"), [(1000, 0, 5.6006), (300, 1, 3.8894)])
def test_empirical_epsilon(found, false, epsilon):
    rates = proportion(found, 1000, ""), proportion(false, 1000, "")
    assert empirical_epsilon(*rates) == pytest.approx(epsilon, abs=1e-4)
    assert empirical_epsilon(*rates[::-1]) == 0


def test_precision_is_that_of_a_population():
    measured = precision_at(0.01, proportion(400, 1000, ""), proportion(10, 1000, ""))
    assert measured.value == pytest.approx(40 / (40 + 99))
    assert measured.low < measured.value < measured.high


@pytest.mark.long
def test_an_onnx_image_model(world, images, tmp_path):
    layers = layers_of(Network.load(world.target / "model.safetensors"), pixels=255)
    model = write_onnx(tmp_path / "m.onnx", layers, ["N", 14, 14, 1])
    with pytest.raises(leakgauge.LeakgaugeError, match="With --model-option pixels=255"):
        leakgauge.audit(model, **images)
    given = {"arch": "mlp", "epochs": 30, "pairs": 3, "fpr": "5%", "images": 5}
    made = leakgauge.audit(model, model_options={"pixels": 255}, **images, **given)
    assert made.figures["leakage_detected"] and not made.figures["confounded"]
    assert "not matched to yours, so leakage may be understated" in made.page.read_text()
    assert [*made.figures["not_run"]] == ["imia-pgd", "label-probe", "label-walk"]
    assert [run["name"] for run in made.figures["runs"]][:5] == ONE_QUERY
    assert (images["out"] / "most-exposed.png").read_bytes().startswith(b"\x89PNG")
    by_class = made.figures["groups"]["class"]
    at_finding = [each["at_finding_threshold"]["identified"] for each in by_class]
    assert sum(at_finding) == made.figures["finding"]["identified"]


def test_a_wrong_pixel_range_and_a_wrong_class_order_are_refused(world, images, tmp_path):
    first, (weights, biases) = layers_of(Network.load(world.target / "model.safetensors"))
    model = write_onnx(tmp_path / "m.onnx", [first, (weights, biases)], ["N", 196])
    with pytest.raises(leakgauge.LeakgaugeError, match="With --model-option pixels=1 "):
        leakgauge.audit(model, model_options={"pixels": 255}, **images)
    write_onnx(model, [first, (weights[:, ::-1], biases[::-1])], ["N", 196])
    with pytest.raises(leakgauge.LeakgaugeError) as refused:
        leakgauge.audit(model, **images)
    assert str(refused.value).endswith(f"--classes {','.join(world.candidates.classes[::-1])}")
    assert not images["out"].exists()


@pytest.mark.usefixtures("in_process")
def test_a_model_that_never_saw_the_records_shows_no_leakage_and_earns_no_pass(world, images):
    with pytest.raises(Inconclusive, match="fits its own members clearly worse") as refused:
        leakgauge.audit(world.stranger, pairs=3, fail_above="0%", fail_above_auc=0.5, **images)
    made = refused.value.report
    assert made.figures["leakage_detected"] is None and not made.figures["finding"]["beats_chance"]
    assert [run["name"] for run in made.figures["runs"]] == ONE_QUERY
    assert made.figures["epsilon"] == 0
    assert "safe" not in made.text


@pytest.mark.usefixtures("in_process")
def test_a_one_output_model_is_audited_as_its_two_column_twin(tmp_path):
    x = rng_for(0).normal(size=(300, 60)).astype(np.float32)
    y = np.where(x[:, 0] + rng_for(1).normal(size=300) > 0, 7, 3)
    fitted = LogisticRegression(C=1).fit(x[:150], y[:150])
    skops.io.dump(fitted, twin := tmp_path / "twin.skops")
    layers = [(fitted.coef_.T, fitted.intercept_)]
    lone = write_onnx(tmp_path / "lone.onnx", layers, ["N", 60], "Sigmoid")
    files = {"members": tmp_path / "a.npz", "non_members": tmp_path / "b.npz"}
    for path, rows in zip(files.values(), (slice(150), slice(150, None)), strict=True):
        np.savez(path, x=x[rows], y=y[rows])
    scores = []
    for model in (lone, twin):
        made = leakgauge.audit(model, like=twin, out=tmp_path / "report", **files, **QUICK)
        assert made.figures["leakage_detected"] and made.figures["references"]["matched"]
        scores.append(read_scores(tmp_path / "report/runs/rmia/scores.csv"))
    pd.testing.assert_series_equal(*scores, rtol=1e-3)


@pytest.mark.usefixtures("in_process")
def test_a_confounded_split_is_called_out(tmp_path):
    """In memory, and with a model that saw neither group."""
    young, old = (PATIENTS[200:][(PATIENTS["age"][200:] < 50) == side] for side in (True, False))
    made = leakgauge.audit(
        forest(PATIENTS[:200], 5), members=young, non_members=old, out=tmp_path, **TABLE
    )
    assert made.figures["confounded"]
    assert "confounded" in (first := made.figures["headline"][0]) and "'age'" in first


@pytest.mark.parametrize("blur", [0, 0.5])
def test_blurring_one_group_is_noticed_and_repeats_are_not(world, blur):
    data = world.candidates.take(np.arange(1000) % 500 // 2 * 2 + np.arange(1000) // 500)
    member, x = np.arange(1000) < 500, data.inputs()
    x[~member] = gaussian_filter(x[~member], (0, 0, blur, blur))
    order = rng_for(0).permutation(1000)
    blurred = Dataset(x, data.y, data.ids, data.classes).take(order)
    confounding = Control(Records(blurred, member[order], data.ids, None), 0).check()
    assert confounding.confounded == bool(confounding.clue) == bool(blur)
    assert (
        (confounding.auc.low > 0.9) if blur else (confounding.auc.low < 0.5 < confounding.auc.high)
    )


@pytest.mark.usefixtures("in_process")
def test_records_in_both_files_are_counted_and_shared_ids_refused(clinic, tmp_path):
    files = {"members": PATIENTS[::2], "non_members": PATIENTS[:101], "out": tmp_path}
    with pytest.raises(leakgauge.LeakgaugeError, match="ids 'P000', 'P002', 'P004' and 48 more"):
        leakgauge.audit(clinic / "model.skops", **files, **TABLE)
    made = leakgauge.audit(clinic / "model.skops", label="outcome", **files, **QUICK)
    assert made.figures["checks"]["records_in_both"] == 51 and "51 non-members are" in made.text
    risk = pd.read_csv(tmp_path / "risk.csv")
    assert sorted(risk[risk["member"] == 0]["id"]) == [*range(101)]


def test_a_live_service_is_audited_within_a_budget(world, images, serve):
    running = serve(world.target)
    given = {"recipe": world.target / "recipe.json", "budget": 700, **images, **QUICK}
    planned = leakgauge.audit(running.address, dry_run=True, **given)
    assert "Expect 700 queries" in planned.text
    assert sum(running.core.log.queries_by_client().values()) == 0
    made = leakgauge.audit(running.address, **given)
    assert sum(running.core.log.queries_by_client().values()) == 700
    assert [run["exposure"]["queries"] for run in made.figures["runs"]] == [200, 630]


@pytest.mark.long
def test_her_own_trainer_makes_references_that_can_be_searched(world, tmp_path, monkeypatch):
    (tmp_path / "her_trainer.py").write_text(
        "import torch\n"
        "def train(x, y):\n"
        "    y = torch.tensor([sorted(set(y)).index(label) for label in y])\n"
        "    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(196, 10))\n"
        "    adam = torch.optim.Adam(net.parameters(), 0.05)\n"
        "    for _ in range(150):\n"
        "        adam.zero_grad()\n"
        "        torch.nn.functional.cross_entropy(net(torch.tensor(x)), y).backward()\n"
        "        adam.step()\n"
        "    return net\n"
    )
    monkeypatch.chdir(tmp_path)
    refs = leakgauge.rank(world.data, trainer="her_trainer:train", pairs=2, workers=1, out="refs")
    target, given = leakgauge.LocalTarget(world.target), {"references": refs, "top": 100}
    run = leakgauge.attack(target, method="imia-pgd", fpr="10%", out="run", **given)
    member = world.member(run.ids)
    assert run.scores[member].mean() > 2 * run.scores[~member].mean()
    # They were searched for a threshold, which a linear model's scores cannot set for an MLP.
    threshold = run.manifest.threshold
    assert threshold.sample > 100 and "unlike those of the references" in threshold.reason
    with pytest.raises(leakgauge.LeakgaugeError, match="lt-iqr needs losses by epoch"):
        leakgauge.attack(target, method="loss", ranking="lt-iqr", out="other", **given)


@pytest.mark.usefixtures("in_process")
def test_a_tree_whose_outputs_are_0_or_1_gives_finite_scores_without_saturating(tmp_path):
    table = PATIENTS.drop(columns=["sex", "note"])
    tree = DecisionTreeClassifier(random_state=0).fit(features(table[::2]), table["outcome"][::2])
    given = {**TABLE, "methods": ["lira"], "pairs": 6}
    made = leakgauge.audit(tree, members=table[::2], non_members=table[1::2], out=tmp_path, **given)
    scores = read_scores(tmp_path / "runs/lira/scores.csv")
    assert np.isfinite(scores).all() and scores.nunique() > 6
    assert (
        strict_json(tmp_path / "report.json")["auc"]["low"] > 0.6
        and made.figures["leakage_detected"]
    )


def test_a_built_in_network_takes_a_table_with_text(clinic, tmp_path, serve):
    PATIENTS.to_csv(data := tmp_path / "all.csv", index=False)
    table, recipe = {"label": "outcome", "id": "patient"}, Recipe(arch="mlp", epochs=200)
    made = train_target(str(data), recipe, tmp_path / "target", table=TableOptions(**table))
    assert made.member_accuracy > 0.85
    running = serve(tmp_path / "target", limits={"max_bytes": 2048})
    for method in ("loss", "imia-simba", "imia-pgd"):
        given = {"method": method, "data": data, "top": 30, **table}
        runs = [
            leakgauge.attack(target, out=tmp_path / f"{method}{number}", **given)
            for number, target in enumerate(
                [running.address, leakgauge.LocalTarget(tmp_path / "target")]
            )
        ]
        np.testing.assert_allclose(runs[0].scores, runs[1].scores, rtol=1e-3, atol=1e-4)
        assert runs[0].exposure.training_record_hits > 5 and runs[0].cost.refusals == 0


def test_a_folder_that_is_not_an_audits_is_left_alone(clinic, tmp_path):
    (tmp_path / "runs").mkdir()
    files = {"members": clinic / "train.csv", "non_members": clinic / "test.csv"}
    with pytest.raises(leakgauge.LeakgaugeError, match="is not from an audit"):
        leakgauge.audit(clinic / "model.skops", out=tmp_path, **files, **TABLE)


@pytest.mark.usefixtures("in_process")
def test_swapped_files_are_no_clean_bill_of_health(clinic, tmp_path):
    files = {"members": clinic / "test.csv", "non_members": clinic / "train.csv"}
    with pytest.raises(leakgauge.LeakgaugeError, match="are swapped"):
        leakgauge.audit(clinic / "model.skops", out=tmp_path, fail_above="5%", **files, **TABLE)
    assert strict_json(tmp_path / "report.json")["leakage_detected"] is None
    assert "no detectable leakage" not in (tmp_path / "index.html").read_text()


def test_a_misspelt_setting_is_refused_before_any_work(clinic, tmp_path):
    (config := tmp_path / "c.toml").write_text("[limits]\nqouta = 5")
    files = {"members": clinic / "train.csv", "non_members": clinic / "test.csv", "config": config}
    with pytest.raises(leakgauge.LeakgaugeError, match=r"c\.toml: unknown key 'limits.qouta'"):
        leakgauge.audit(clinic / "model.skops", out=tmp_path, dry_run=True, **files, **TABLE)
