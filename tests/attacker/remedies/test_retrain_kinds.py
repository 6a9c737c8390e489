"""For each kind of remedy, retrain.py gives a model in which `compare` finds no change.

The script runs in a process of its own. The owner's model is audited too, and must show as a
change, or the comparison could not have failed.
"""

import runpy

import numpy as np
import pytest
import torch
import xgboost
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge.audits.preparing import prepared
from leakgauge.comparisons.figure_change import AUC, IDENTIFIED
from leakgauge.remedies.audit_options import for_new_model
from leakgauge.remedies.instructions import code_for
from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network
from leakgauge_models.runtimes import ModelOptions, open_runtime, runtime_of
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training import CloneTrainer, Recipe, distillation
from leakgauge_models.training.distillation import Distillation, deal
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.target_folders import write_target
from owners import fit_first_half, halves, noisy_table, saved
from retrain_steps import changes, hardened, require_tidy, run_apart, run_here

TABLE = noisy_table(600, columns=12)
INPUTS = TABLE.drop(columns="label")
X, Y = INPUTS[:300], TABLE["label"][:300]
OWN_CODE = """
import torch
from sklearn.neural_network import MLPClassifier

def build():
    layers = torch.nn.Linear(12, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2)
    return torch.nn.Sequential(*layers)

def train(x, y, epochs=400):
    settings = {"batch_size": len(x), "learning_rate_init": 0.01, "random_state": 0}
    return MLPClassifier(64, max_iter=epochs, tol=0, **settings).fit(x, y)
"""
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("in_process")]


def forest(folder):
    own = fit_first_half(RandomForestClassifier(30, random_state=0), TABLE)
    return saved(own, folder / "own.skops"), {}


def boosted(folder):
    own = fit_first_half(xgboost.XGBClassifier(n_estimators=40, n_jobs=1), TABLE)
    own.save_model(folder / "own.json")
    return folder / "own.json", {}


def own_code(folder):
    (folder / "own_network.py").write_text(OWN_CODE)
    exec(OWN_CODE, names := {})
    return folder / "own_network.py", names


def function(folder):
    file, names = own_code(folder)
    return names["train"](X, Y), {"trainer": f"{file}:train"}


def module(folder):
    file, names = own_code(folder)
    torch.manual_seed(0)
    network = names["build"]()
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    x, y = torch.tensor(X.to_numpy("f4")), torch.tensor(Y.to_numpy())
    for _ in range(150):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
    torch.save(network.state_dict(), folder / "own.pt")
    return f"{file}:build", {"weights": folder / "own.pt", "epochs": 40}


def built_in(folder):
    recipe = Recipe(arch="mlp", epochs=40, batch_size=50, learning_rate=0.03)
    members = load_data(halves(TABLE, folder)["members"])
    write_target(members, np.ones(len(members), bool), recipe, 0, folder / "own", False)
    return folder / "own", {}


def settings(**changed):
    return lambda plan: plan.trainer.with_settings(changed)


def distilled(**changed):
    return lambda plan: plan.trainer.with_settings(changed).distilled(Distillation(folds=3))


def offered_distillation(plan):
    option = next(ladder[0] for ladder in plan.ladders if ladder[0].distillation)
    return option.applied_to(plan.trainer)


def calibrated(remedy):
    """Adds a curve that is fitted to models of the members, each without a sixth of them."""

    def with_curve(plan):
        records = plan.audit.setup.records
        members = records.candidates.take(records.member)
        trainer, random = remedy(plan).probed(members), np.random.default_rng(1)
        folds, logits = deal(members, 6, random), np.empty((len(members), 2))
        for fold in range(6):
            trained = trainer.fit(members, folds != fold, random, lambda: None)
            logits[folds == fold] = trained.signals["logits"][folds == fold]
        floor = trainer.calibration_floor
        return trainer.calibrated(Curve.fit(logits, members.y, members.classes, floor))

    return with_curve


def private(plan):
    option = next(ladder[0] for ladder in plan.ladders if ladder[0].is_private)
    return option.applied_to(plan.trainer)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


SEEDED = {
    "settings": (forest, settings(min_samples_leaf=25)),
    "calibration": (boosted, calibrated(settings(max_depth=1, num_boost_round=4))),
    "distillation": (boosted, offered_distillation),
    "distillation and calibration": long(forest, calibrated(distilled(min_samples_leaf=40))),
    "a trainer": long(function, settings(epochs=2)),
    "a torch module": long(module, settings(epochs=12)),
    "a distilled module": long(module, calibrated(distilled(epochs=12))),
    "a built-in network": long(built_in, settings(epochs=3)),
    "a distilled network": long(built_in, calibrated(distilled(epochs=6))),
}
# Noise makes two models differ in accuracy, so only a change of this size counts.
BEYOND_NOISE = 0.12
_unhardened = {}


def audit_of_unhardened(owner, written):
    """Audits each owner's model once, for all the remedies."""
    if owner not in _unhardened:
        _unhardened[owner] = written.plan.audit.run()
    return _unhardened[owner]


@pytest.mark.parametrize(("owner", "remedy"), SEEDED.values(), ids=SEEDED)
def test_compare_finds_no_change(owner, remedy, tmp_path):
    model, more = owner(tmp_path)
    with hardened(model, halves(TABLE, tmp_path), tmp_path / "safer", remedy, **more) as written:
        assert str(written.retrained) in run_apart(written.script)
        audit = written.audit(written.model, "written")
        again = written.audit(written.retrained, "again")
        unhardened = audit_of_unhardened(owner, written)
    assert changes(audit, again, tmp_path / "same") == {}
    assert changes(audit, unhardened, tmp_path / "other")[AUC, None] > 0
    assert again.auc == pytest.approx(audit.auc, abs=1e-6)  # it is the very same model
    require_tidy(written.script)
    assert record_of(written.retrained, written) == record_of(written.model, written)
    if written.trainer.distillation or written.trainer.curve:
        instructions = code_for(written.trainer, {})
        assert instructions.settings is None
        with pytest.raises(RuntimeError, match=r"Use retrain\.py"):
            exec(instructions.code)


def record_of(model, written):
    """The steps by which a later audit, given only the model, would train its references."""
    if isinstance(written.trainer, FunctionTrainer):
        return None  # such an audit needs --trainer
    with prepared(for_new_model(written.options, model, written.trainer)) as audit:
        trainer = audit.setup.references.trainer
    curve = trainer.curve and (trainer.curve.floor, trainer.curve.tilt)
    return type(trainer), trainer.distillation, curve, trainer.privacy


@pytest.mark.long
@pytest.mark.parametrize("owner", [forest, module, built_in])
def test_compare_finds_no_change_under_a_guarantee(owner, tmp_path):
    model, more = owner(tmp_path)
    files = halves(TABLE, tmp_path)
    with hardened(model, files, tmp_path / "safer", private, epsilon=4, **more) as written:
        unhardened = audit_of_unhardened(owner, written)
        # The noise cannot be seeded, and chance shows a change in up to one pair in twenty.
        for attempt in range(3):
            run_apart(written.script)
            audit = written.audit(written.model, f"written{attempt}")
            again = written.audit(written.retrained, f"again{attempt}")
            found = changes(audit, again, tmp_path / f"same{attempt}")
            if not any(is_telling(*figure, size) for figure, size in found.items()):
                break
            written.write()
        else:
            pytest.fail(f"Three pairs of models differed, the last in {found}.")
    assert changes(audit, unhardened, tmp_path / "other")[AUC, None] > 0
    assert record_of(written.retrained, written) == record_of(written.model, written)
    require_tidy(written.script)

    train = runpy.run_path(str(written.script))["train"]
    first, second = (runtime_of(train(X, Y, seed=1), ModelOptions()) for _ in range(2))
    x, columns = INPUTS.to_numpy(object), dict.fromkeys(INPUTS)
    assert not np.allclose(first.predict(x, columns), second.predict(x, columns))


def is_telling(measure, group, size):
    return measure in (IDENTIFIED, AUC) or (group is None and abs(size) > BEYOND_NOISE)


def test_a_private_network_takes_no_scale_from_the_members(tmp_path):
    model, _ = built_in(tmp_path)
    with hardened(model, halves(TABLE), tmp_path / "safer", private, epsilon=4) as written:
        retrained = runpy.run_path(str(written.script))["train"](X * 1000 + 7, Y).network
    own = Network.load(written.model / "model.safetensors")
    assert (retrained.spec, retrained.encoder) == (own.spec, own.encoder)
    assert retrained.module.mean.equal(own.module.mean)
    assert retrained.module.deviation.equal(own.module.deviation)


def test_the_curve_is_fitted_to_the_new_records(tmp_path):
    model, _ = boosted(tmp_path)
    remedy = calibrated(settings(max_depth=1, num_boost_round=2, learning_rate=0.02))
    with hardened(model, halves(TABLE), tmp_path / "safer", remedy) as written:
        train = runpy.run_path(str(written.script))["train"]
    # These labels follow one column exactly. Two short steps alone leave every score near a half.
    scores = train(X, 1 * (X["x3"] > 0)).predict(xgboost.DMatrix(X))
    assert abs(open_runtime(written.model, ModelOptions()).call(X) - 0.5).max() < 0.4
    assert scores[X["x3"] > 0].min() > 0.55 > 0.45 > scores[X["x3"] <= 0].max()


def test_a_curve_for_nearly_the_same_records_is_nearly_the_same(tmp_path):
    remedy = calibrated(settings(min_samples_leaf=25))
    with hardened(forest(tmp_path)[0], halves(TABLE), tmp_path / "safer", remedy) as written:
        TABLE[:299].to_csv(tmp_path / "next.csv", index=False)
        run_here(written.script, tmp_path / "next.csv")
    old, new = written.trainer.curve, CloneTrainer.of(str(written.retrained), ModelOptions()).curve
    assert old.slope != new.slope == pytest.approx(old.slope, rel=0.25)
    assert (new.floor, new.tilt) == (old.floor, old.tilt)


def test_a_persons_records_stay_in_one_fold(tmp_path, monkeypatch):
    table = TABLE.assign(person=np.arange(len(TABLE)) // 3)
    model, files = boosted(tmp_path)[0], halves(table, tmp_path)
    with hardened(model, files, tmp_path / "safer", distilled(), person="person") as written:
        dealt = []
        monkeypatch.setattr(distillation, "deal", lambda *each: dealt.append(each) or deal(*each))
        run_here(written.script)
    ((members, _, _),) = dealt
    person_of = dict(zip(map(tuple, INPUTS.to_numpy()), table["person"], strict=True))
    pairs = set(zip(members.persons, (person_of[tuple(row)] for row in members.x), strict=True))
    assert len(pairs) == len(set(members.persons)) == 100


@pytest.mark.parametrize(
    ("owner", "remedy"),
    [
        (forest, settings(min_samples_leaf=25)),
        (boosted, calibrated(settings(max_depth=1))),
        long(module, settings(epochs=3)),
        long(built_in, settings(epochs=3)),
    ],
    ids=["plain calls", "steps", "a torch module", "a built-in network"],
)
def test_an_audit_can_train_its_references_by_the_script(owner, remedy, tmp_path):
    model, more = owner(tmp_path)
    files = halves(TABLE, tmp_path)
    with hardened(model, files, tmp_path / "safer", remedy, **more) as written:
        given = {"model": written.model}
    if "weights" in more:
        given = {"model": model, "weights": written.model}
    quick = {"pairs": 2, "methods": ["rmia"], "out": tmp_path / "audit"}
    report = leakgauge.audit(trainer=f"{written.script}:train", **given, **files, **quick)
    assert report.doubts == report.weaknesses == []
