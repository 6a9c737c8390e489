"""retrain.py reads the records, trains and saves just as harden did.

With the same members and seed, the retrained model must give the written one's very answers.
"""

import runpy
import shutil
import stat
import sys
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from PIL import Image
from safetensors.torch import load_file
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.remedies.options import Option
from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network
from leakgauge_models.runtimes import ModelOptions, open_runtime
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.distillation import Distillation
from owners import TEXT, features, halves, noisy_table, patients, saved
from remedy_steps import offer_only
from retrain_steps import hardened, require_tidy, run_apart, run_here

TABLE = noisy_table(400)
INPUTS = TABLE.drop(columns="label")
X, Y = INPUTS[:200], TABLE["label"][:200]
NAMED = TABLE.assign(label=TABLE["label"].map({0: "well", 1: "ill"}))
PICKLE = {"allow_pickle": True}
TIGHT = {"C": 0.01}
pytestmark = pytest.mark.filterwarnings("ignore")


def linear():
    return LogisticRegression(tol=1e-10, max_iter=1000)


def assert_same_answers(written, x, retrained=None):
    first, second = (
        open_runtime(path, ModelOptions(**PICKLE))
        for path in (written.model, retrained or written.retrained)
    )
    call = "_call" if hasattr(first, "_call") else "call"
    np.testing.assert_allclose(getattr(second, call)(x), getattr(first, call)(x), atol=1e-4)
    assert (second.columns, second.classes) == (first.columns, first.classes)
    assert type(getattr(second, "estimator", None)) is type(getattr(first, "estimator", None))


def distilled(plan):
    return plan.trainer.distilled(Distillation(folds=2, copies=2))


def with_both_steps(plan, **settings):
    classes = plan.audit.setup.records.candidates.classes
    curve = Curve(slope=1.5, offsets=[(name, 0.1 * place) for place, name in enumerate(classes)])
    return plan.trainer.with_settings(settings).distilled(Distillation(folds=2)).calibrated(curve)


def stopped(estimator, **arguments):
    return estimator.fit(X, Y, eval_set=[(INPUTS[200:], TABLE["label"][200:])], **arguments)


def lightgbm_booster():
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1, "learning_rate": 0.3}
    return lightgbm.train(settings, lightgbm.Dataset(X, Y), 10)


def xgboost_booster():
    settings = {"objective": "binary:logistic", "eta": 0.1, "max_bin": 16, "nthread": 1}
    return xgboost.train(settings, xgboost.DMatrix(X, Y), 10)


def unusual_xgboost():
    unusual = {"max_bin": 16, "monotone_constraints": {"x1": 1}, "early_stopping_rounds": 3}
    return stopped(xgboost.XGBClassifier(n_jobs=1, **unusual), verbose=False)


# The owner's model, the suffix of its file if any, the settings, and a call that the script shows.
MODELS = {
    "weights on classes": (
        lambda: make_pipeline(StandardScaler(), linear()).fit(X, Y),
        ".skops",
        {"logisticregression__class_weight": {0: 0.5, 1: 2.0}},
        "LogisticRegression(",
    ),
    "fitted on a matrix": (lambda: linear().fit(X.to_numpy(), Y), ".joblib", TIGHT, "asarray(x)"),
    "labels that are truths": (lambda: linear().fit(X, Y == 1), ".joblib", TIGHT, '"C": 0.01'),
    "a search": (
        lambda: GridSearchCV(linear(), {"fit_intercept": [False]}, cv=2).fit(X, Y),
        ".joblib",
        TIGHT,
        "fit_intercept=False",
    ),
    "frozen and calibrated": (
        lambda: CalibratedClassifierCV(FrozenEstimator(linear().fit(X, Y))).fit(X, Y),
        ".joblib",
        TIGHT,
        "C=0.01",
    ),
    "a lambda": (
        lambda: make_pipeline(FunctionTransformer(lambda x: x * 2), linear()).fit(X, Y),
        None,
        {"logisticregression__C": 0.01},
        '"logisticregression__C": 0.01',
    ),
    "LightGBM stopped early": (
        lambda: stopped(lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, early_stopping_round=3)),
        ".joblib",
        {"max_depth": 2},
        "LGBMClassifier(",
    ),
    "LightGBM's file": (lightgbm_booster, ".txt", {"num_boost_round": 4}, '"num_boost_round": 4'),
    "XGBoost stopped early": (unusual_xgboost, ".joblib", {"max_depth": 2}, "max_bin=16"),
    "XGBoost in memory": (unusual_xgboost, None, {"scale_pos_weight": 2.0}, "XGBClassifier("),
    "XGBoost's file": (xgboost_booster, ".json", {"max_depth": 2}, '"max_depth": 2'),
    "XGBoost's Booster": (xgboost_booster, None, {"max_depth": 2}, '"max_depth": 2'),
}


@pytest.mark.parametrize(("make", "suffix", "settings", "shown"), MODELS.values(), ids=MODELS)
def test_the_script_trains_the_written_model(make, suffix, settings, shown, tmp_path):
    model = make()
    if suffix in (".txt", ".json"):
        model.save_model(model := tmp_path / f"own{suffix}")
    elif suffix:
        model = saved(model, tmp_path / f"own{suffix}")
    files = halves(TABLE, tmp_path)
    with hardened(model, files, tmp_path / "safer", settings, model_options=PICKLE) as written:
        pass
    run_here(written.script)
    is_bare = shown == "asarray(x)"
    assert_same_answers(written, INPUTS.to_numpy() if is_bare else INPUTS)
    assert shown in written.script.read_text()
    require_tidy(written.script)


@pytest.mark.parametrize("classes", [None, ["well", "ill"]])
def test_xgboost_gets_the_codes_of_its_labels(classes, tmp_path):
    codes = NAMED["label"][:200].map((classes or ["ill", "well"]).index)
    own = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(X, codes)
    stated = {"model_options": {"classes": classes}}
    files = halves(NAMED, tmp_path)
    with hardened(own, files, tmp_path / "safer", {"max_depth": 2}, **stated) as written:
        run_here(written.script)
    assert_same_answers(written, INPUTS)
    assert open_runtime(written.retrained, ModelOptions()).clones_guess_settings is False


@pytest.mark.parametrize("remedy", [{"alpha": 50.0}, distilled], ids=["settings", "distilled"])
def test_a_regressor_with_no_non_members(remedy, tmp_path):
    table = TABLE.assign(label=TABLE["x0"] * 1.5 + TABLE["x1"] ** 2)
    own, members = Ridge().fit(X, table["label"][:200]), halves(table, tmp_path)["members"]
    with hardened(own, {"members": members}, tmp_path / "safer", remedy) as written:
        run_here(written.script)
    assert_same_answers(written, INPUTS)


@pytest.mark.parametrize("make", [lightgbm_booster, lambda: linear().fit(X, Y)])
def test_steps_on_codes_and_persons_with_another_seed(make, tmp_path):
    files = halves(NAMED.assign(who=[f"p{7 * row // 20}" for row in range(400)]), tmp_path)
    given = {"model_options": {"classes": ["well", "ill"]}, "person": "who", "seed": 5}
    with hardened(make(), files, tmp_path / "safer", with_both_steps, **given) as written:
        run_here(written.script)
    assert_same_answers(written, INPUTS)
    require_tidy(written.script)


def test_a_built_in_network_of_images_whose_classes_are_not_sorted(world, tmp_path):
    member = world.member(world.candidates.ids)
    files = {"members": tmp_path / "in.npz", "non_members": tmp_path / "out.npz"}
    for file, rows in zip(files.values(), (member, ~member), strict=True):
        world.candidates.take(rows).save(file)

    def remedy(plan):
        return with_both_steps(plan, epochs=2)

    with hardened(world.target, files, tmp_path / "safer", remedy) as written:
        run_here(written.script)
    for name in ("model.safetensors", "members.npz"):
        old, new = (folder / name for folder in (written.model, written.retrained))
        load = Network.load if name.startswith("model") else load_data
        assert load(new).fingerprint == load(old).fingerprint


def test_an_mlflow_folder(tmp_path):
    import mlflow.sklearn

    logged, files = tmp_path / "logged", halves(TABLE, tmp_path)
    own = linear().fit(X, Y)
    mlflow.sklearn.save_model(own, logged, pip_requirements=[], serialization_format="cloudpickle")
    with hardened(logged, files, tmp_path / "safer", TIGHT, model_options=PICKLE) as written:
        run_here(written.script)
        run_here(written.script)
    assert mlflow.sklearn.load_model(str(written.retrained)).C == 0.01
    assert_same_answers(written, INPUTS)


def test_a_table_is_read_with_all_its_options(tmp_path):
    table = patients().assign(household=lambda own: np.arange(len(own)) // 4, site="north")
    text = make_pipeline(SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder())
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    own = make_pipeline(make_column_transformer((text, TEXT), remainder=numbers), linear())
    x = features(table).drop(columns=["household", "site"])
    own.fit(x[:220], table["outcome"][:220])
    files = {"members": tmp_path / "in.csv", "non_members": tmp_path / "out.csv"}
    for file, part in zip(files.values(), (table[:220], table[220:]), strict=True):
        part.to_csv(file, index=False, sep=";", decimal=",", na_rep="?!", encoding="cp1252")
    reading = {
        "label": "outcome",
        "id": "patient",
        "person": "household",
        "by": "site",
        "encoding": "windows-1252",
        "table_options": {"missing": "?!", "decimal": ","},
    }
    settings = {"logisticregression__C": 0.01}
    with hardened(own, files, tmp_path / "safer", settings, **reading) as written:
        run_here(written.script)
    assert_same_answers(written, x)
    require_tidy(written.script)


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["plain calls", "steps"])
def test_columns_that_the_model_does_not_name_keep_their_order(labels, tmp_path):
    table = TABLE.assign(group=np.arange(len(TABLE)) % 2)
    own, files = linear().fit(X.to_numpy(), labels), halves(table, tmp_path)
    table[:200][table.columns[::-1]].to_csv(reversed_file := tmp_path / "next.csv", index=False)
    with hardened(own, files, tmp_path / "safer", TIGHT, by="group") as written:
        run_here(written.script, reversed_file)
    assert_same_answers(written, INPUTS.to_numpy())


def test_categories_keep_their_type_in_a_csv_file(tmp_path):
    table = TABLE.assign(x1=pd.Categorical(np.where(TABLE["x0"] > 0.5, "high", "low")))
    x = table.drop(columns="label")
    own = HistGradientBoostingClassifier(max_iter=5).fit(x[:200], Y)
    with hardened(own, halves(table, tmp_path), tmp_path / "safer", {"max_depth": 2}) as written:
        run_here(written.script)
    assert_same_answers(written, x)


@pytest.mark.parametrize("oversampled", ["members", "non_members"])
def test_repeated_rows_are_left_out_if_harden_left_them_out(oversampled, tmp_path, capsys):
    parts = halves(TABLE)
    parts["members"] = pd.concat([parts["members"], TABLE[:2]])
    parts[oversampled] = pd.concat([parts[oversampled], *[parts[oversampled][:30]] * 3])
    for name, part in parts.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    files = {name: tmp_path / f"{name}.csv" for name in parts}
    with hardened(linear().fit(X, Y), files, tmp_path / "safer", TIGHT) as written:
        run_here(written.script)
    assert_same_answers(written, INPUTS)
    assert f"on {200 if oversampled == 'members' else 202} records" in capsys.readouterr().out


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["plain calls", "steps"])
def test_texts(labels, tmp_path):
    texts = [f"note {round(a)} and{round(b)}" for a, b in zip(10 * TABLE.x0, TABLE.x1, strict=True)]
    table = pd.DataFrame({"said": texts, "label": TABLE["label"]})
    own = make_pipeline(TfidfVectorizer(), linear()).fit(texts[:200], labels)
    files, settings = halves(table, tmp_path), {"logisticregression__C": 0.1}
    with hardened(own, files, tmp_path / "safer", settings, input="said") as written:
        run_here(written.script)
    assert_same_answers(written, texts)


@pytest.mark.parametrize("form", ["npz", "folder"])
def test_images_are_scaled_as_the_model_takes_them(form, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (120, 5, 5, 3), np.uint8)
    labels = (images[:, 0, 1, 2] > 127).astype(int)
    files = {"members": tmp_path / "in.npz", "non_members": tmp_path / "out.npz"}
    for file, rows in zip(files.values(), (slice(60), slice(60, None)), strict=True):
        if form == "npz":
            np.savez(file, x=images[rows], y=labels[rows])
            continue
        for number in range(len(images))[rows]:
            (folder := file / str(labels[number])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[number]).save(folder / f"{number}.png")
    flat = images.reshape(len(images), -1).astype(float)
    own = make_pipeline(StandardScaler(), linear()).fit(flat[:60], labels[:60])
    scaling = {"model_options": {"pixels": 255, "channels_last": True}}
    with hardened(own, files, tmp_path / "safer", {"logisticregression__C": 0.1}, **scaling) as w:
        run_here(w.script)
    assert_same_answers(w, flat)


def test_a_users_text_stays_text(tmp_path):
    odd = '"""\'\n{{ 1 }} \\ \u202e # ' + "); raise SystemExit(9) " * 4
    table = TABLE.rename(columns={"x1": odd + "x", "label": odd + "y"})
    table[odd + "y"] = table[odd + "y"].map({0: odd + "a", 1: odd + "b"})
    (folder := tmp_path / odd).mkdir()
    x, y = table.drop(columns=odd + "y"), table[odd + "y"]
    own = linear().fit(x[:200].to_numpy(), y[:200])
    weights = {"class_weight": {odd + "a": 1.0, odd + "b": 3.0}}
    files = halves(table, folder, ".parquet")
    with hardened(own, files, tmp_path / "safer", weights, label=odd + "y") as w:
        run_here(w.script)
    assert_same_answers(w, x.to_numpy())


@pytest.fixture
def written(tmp_path):
    own, files = saved(linear().fit(X, Y), tmp_path / "own.skops"), halves(TABLE, tmp_path)
    with hardened(own, files, tmp_path / "safer", TIGHT) as made:
        return made


def test_other_members_and_another_path(written, tmp_path, capsys):
    TABLE[100:].to_parquet(members := tmp_path / "next.parquet")
    run_here(written.script, members, "--out", out := tmp_path / "models/next.skops")
    expected = linear().set_params(**TIGHT).fit(INPUTS[100:], TABLE["label"][100:])
    np.testing.assert_allclose(open_runtime(out, ModelOptions()).estimator.coef_, expected.coef_)
    assert capsys.readouterr().out == f"Wrote {out}, trained on 300 records.\n"
    assert {stat.S_IMODE(file.stat().st_mode) for file in (out, written.script)} == {0o600}


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("safer/model.skops", "harden's own model"),
        ("own.skops", "is not from this script"),
        ("link.skops", "is not from this script"),
        ("members.csv", "written as a .skops file"),
        ("safer", "written as a .skops file"),
    ],
)
def test_it_replaces_no_file_but_its_own(out, message, written, tmp_path):
    (tmp_path / "link.skops").symlink_to(tmp_path / "own.skops")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(SystemExit, match=message):
        run_here(written.script, "--out", tmp_path / out)
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


def test_it_says_what_is_missing(written, tmp_path):
    TABLE.drop(columns="x3").to_csv(members := tmp_path / "next.csv", index=False)
    with pytest.raises(SystemExit, match="x3"):
        run_here(written.script, members)
    written.model.unlink()
    with pytest.raises(SystemExit, match=r"model\.skops is missing"):
        run_here(written.script)


def test_a_moved_folder_with_the_members_inside(tmp_path):
    (out := tmp_path / "safer").mkdir()
    with hardened(linear().fit(X, Y == 1), halves(TABLE, out), out, TIGHT) as written:
        run_here(written.script)
    moved = out.rename(tmp_path / "moved")
    run_here(moved / "retrain.py")
    assert open_runtime(moved / "retrained.skops", ModelOptions()).estimator.C == 0.01


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["plain calls", "steps"])
def test_records_in_memory(labels, tmp_path, capsys):
    with hardened(linear().fit(X, labels), halves(TABLE), tmp_path / "safer", TIGHT) as written:
        model = runpy.run_path(str(written.script))["train"](X, labels, seed=3)
    expected = linear().set_params(**TIGHT).fit(X, labels)
    np.testing.assert_allclose(model.predict_proba(INPUTS), expected.predict_proba(INPUTS))
    with pytest.raises(SystemExit):
        run_here(written.script)
    assert "required: members" in capsys.readouterr().err
    run_here(written.script, halves(TABLE, tmp_path)["members"])
    assert_same_answers(written, INPUTS)


def test_train_refuses_labels_that_do_not_fit(tmp_path):
    with hardened(linear().fit(X, Y == 1), halves(TABLE), tmp_path / "safer", TIGHT) as written:
        train = runpy.run_path(str(written.script))["train"]
    for y, message in [(Y[:9], "y has 9 values"), (Y.where(Y > 0), "missing"), (Y + 1, "'2'")]:
        with pytest.raises(LeakgaugeError, match=message):
            train(X, y)


OWN_STEP = """
from sklearn.preprocessing import StandardScaler

class Scaler(StandardScaler):
    pass
"""


def test_the_owners_own_class_is_found_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "own_step.py").write_text(OWN_STEP)
    monkeypatch.syspath_prepend(tmp_path)
    own = make_pipeline(__import__("own_step").Scaler(), linear()).fit(X, Y)
    files, settings = halves(TABLE, tmp_path), {"logisticregression__C": 0.01}
    with hardened(own, files, tmp_path / "safer", settings) as written:
        run_apart(written.script)
    assert_same_answers(written, INPUTS)
    del sys.modules["own_step"]


OWN_TRAINER = """
from sklearn.linear_model import LogisticRegression

def fit(x, y, epochs=100):
    return LogisticRegression(max_iter=epochs).fit(x, y)
"""


def test_names_that_held_only_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "own_trainer.py").write_text(OWN_TRAINER)
    files = {role: file.name for role, file in halves(TABLE, tmp_path).items()}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    given = {"trainer": "own_trainer:fit"}
    with hardened(linear().fit(X, Y), files, Path("safer"), {"epochs": 2}, **given) as written:
        written.model = written.model.absolute()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "own_trainer.py").write_text("raise RuntimeError('another file of that name')")
    monkeypatch.chdir(elsewhere)
    run_here(written.script)
    assert_same_answers(written, INPUTS)


def test_a_module_starts_from_its_base_and_not_from_what_it_learned(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Linear(6, 8), torch.nn.Dropout(0.5), torch.nn.Linear(8, 2)
    module = torch.nn.Sequential(*layers)
    torch.save(module.state_dict(), base := tmp_path / "base.pt")
    start = module[2].weight.detach().clone()
    module[2].weight.data += 0.1
    module[2].bias.data[0] = 3
    still = {"epochs": 1, "learning_rate": 1e-9}
    with hardened(module, halves(TABLE), tmp_path / "safer", still, base=base) as written:
        base.unlink()
        retrained = runpy.run_path(str(written.script))["train"](X, Y)
    torch.testing.assert_close(retrained[2].weight, start)
    assert retrained[0].weight.equal(module[0].weight) and retrained[1].p == 0.5
    assert joblib.load(written.model.with_name("retrain-module.pkl"))[2].bias[0] < 1
    require_tidy(written.script)


class Squashed(torch.nn.Linear):
    """Until it is trained, its logits look like the outputs of a model of several labels."""

    def forward(self, x):
        return super().forward(x) / 10 + 0.6


def test_a_module_in_memory_whose_untrained_outputs_are_misleading(tmp_path):
    module = Squashed(6, 2)
    module.weight.data = torch.tensor([[-50.0, 0, 0, 0, 0, 0], [50, 0, 0, 0, 0, 0]])
    module.bias.data.zero_()
    long_steps = {"epochs": 5, "learning_rate": 3.0}
    with hardened(module, halves(TABLE, tmp_path), tmp_path / "safer", long_steps) as written:
        run_here(written.script)
    old, new = (torch.export.load(path).state_dict for path in (written.model, written.retrained))
    torch.testing.assert_close(new, old)


def test_harden_keeps_the_script_only_beside_its_model(tmp_path, in_process, monkeypatch):
    offer_only(monkeypatch, lambda *_: [[Option({"min_samples_leaf": 20})]])
    own, out = RandomForestClassifier(5, random_state=0).fit(X, Y), tmp_path / "safer"
    given = {"out": out, "pairs": 2, "methods": ["rmia"], **halves(TABLE, tmp_path)}
    script = out / "retrain.py"
    out.mkdir()
    script.write_text("# mine\n")
    with pytest.raises(LeakgaugeError, match=r"retrain\.py is not from"):
        leakgauge.harden(own, **given)
    script.unlink()

    assert leakgauge.harden(own, max_accuracy_drop="30%", **given).script == script
    ours = script.read_text()
    script.write_text(ours + "# mine\n")
    with pytest.raises(LeakgaugeError, match=r"retrain\.py is not from"):
        leakgauge.harden(own, **given)
    assert script.read_text() == ours + "# mine\n"
    script.write_text(ours)

    copy = shutil.copytree(out, tmp_path / "copy")
    for name in ("trials", "before", "after"):
        shutil.rmtree(copy / name)
    run_here(copy / "retrain.py")
    assert (copy / "retrained.skops").is_file()

    # A tree of one leaf keeps no accuracy, so no model is written.
    offer_only(monkeypatch, lambda *_: [[Option({"min_samples_leaf": 200})]])
    assert leakgauge.harden(own, **given).script is None
    assert not script.exists()


@pytest.mark.long
def test_an_image_model_with_its_own_preprocessing(tmp_path):
    from transformers import ConvNextImageProcessor, ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    shape = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
    own = ResNetForImageClassification(ResNetConfig(id2label={0: "b", 1: "a"}, **shape))
    own.save_pretrained(folder := tmp_path / "own")
    ConvNextImageProcessor(size={"shortest_edge": 16}).save_pretrained(folder)
    files = {"members": tmp_path / "in", "non_members": tmp_path / "out"}
    random = np.random.default_rng(0)
    for number in range(48):
        (place := [*files.values()][number % 2] / "ab"[number // 24]).mkdir(0o700, True, True)
        pixels = random.integers(0, 256, (20 + number, 24, 3), np.uint8)  # so they are cropped
        Image.fromarray(pixels).save(place / f"{number}.png")
    with hardened(folder, files, tmp_path / "safer", {"epochs": 1}, epochs=2) as written:
        run_here(written.script)
    old, new = (
        load_file(path / "model.safetensors") for path in (written.model, written.retrained)
    )
    torch.testing.assert_close(new, old)
    assert (written.retrained / "preprocessor_config.json").is_file()
