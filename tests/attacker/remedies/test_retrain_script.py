"""retrain.py trains and saves each kind of model just as harden did.

With the same members and seed, the retrained model must give the written one's very answers.
"""

import runpy

import joblib
import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from PIL import Image
from safetensors.torch import load_file
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network
from leakgauge_models.runtimes import ModelOptions, open_runtime
from owners import halves, saved
from retrain_cases import (
    INPUTS,
    NAMED,
    PICKLE,
    TABLE,
    TIGHT,
    X,
    Y,
    assert_same_answers,
    distilled,
    linear,
    with_both_steps,
)
from retrain_steps import hardened, require_tidy, run_here

pytestmark = pytest.mark.filterwarnings("ignore")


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
