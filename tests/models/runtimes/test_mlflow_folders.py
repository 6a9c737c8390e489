"""Folders that MLflow itself wrote."""

import lightgbm
import mlflow.lightgbm
import mlflow.onnx
import mlflow.pytorch
import mlflow.sklearn
import mlflow.xgboost
import numpy as np
import pytest
import skl2onnx
import torch
import xgboost
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, load_data
from owners import noisy_table

pytestmark = pytest.mark.filterwarnings("ignore")
TABLE = noisy_table(120, 3).assign(x2=lambda table: table["x2"].round().astype(int))
X, Y, BARE = TABLE.drop(columns="label"), TABLE["label"], {"pip_requirements": []}


def scores(folder, **options):
    TABLE.to_csv(file := folder.parent / "table.csv", index=False)
    data = load_data(file, TableOptions(label="label"))
    model = opened(folder, data, **options)
    return softmax(model.predict(data.shaped_for(model.spec, "It").inputs()), axis=1)


def sklearn_model(form):
    def save(folder):
        mlflow.sklearn.save_model(
            model := LogisticRegression().fit(X, Y), folder, serialization_format=form, **BARE
        )
        return model.predict_proba(X)

    return save


def xgboost_model(form):
    def save(folder):
        model = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, Y)
        mlflow.xgboost.save_model(model, folder, model_format=form, **BARE)
        return model.predict_proba(X)

    return save


def lightgbm_booster(folder):
    model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(X, Y)
    mlflow.lightgbm.save_model(model.booster_, folder, **BARE)
    return model.predict_proba(X)


def onnx_model(folder):
    model = LogisticRegression().fit(x := X.to_numpy("f4"), Y)
    mlflow.onnx.save_model(
        skl2onnx.to_onnx(model, x[:1], target_opset=17, options={"zipmap": False}), folder, **BARE
    )
    return model.predict_proba(x)


def torch_module(form):
    def save(folder):
        module, x = torch.nn.Linear(3, 2), X.to_numpy("f4")
        example = {"input_example": x[:2]} if form == "pt2" else {}
        mlflow.pytorch.save_model(module, folder, serialization_format=form, **example, **BARE)
        return module(torch.tensor(x)).softmax(1).detach().numpy()

    return save


def python_model(folder):
    class Own(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return model.predict_proba(model_input)

    model, signature = (
        LogisticRegression().fit(X, Y),
        mlflow.models.infer_signature(X.astype(float)),
    )
    mlflow.pyfunc.save_model(folder, python_model=Own(), signature=signature, **BARE)
    return model.predict_proba(X)


SAFE = [
    sklearn_model("skops"),
    *map(xgboost_model, ("ubj", "xgb")),
    lightgbm_booster,
    onnx_model,
    torch_module("pt2"),
]
PICKLED = [sklearn_model("pickle"), torch_module("pickle"), python_model]


@pytest.mark.parametrize("save", SAFE + PICKLED)
def test_each_flavour_gives_its_own_scores_and_a_pickle_needs_leave(save, tmp_path):
    expected, is_pickled = save(folder := tmp_path / "model"), save in PICKLED
    if is_pickled:
        with pytest.raises(LeakgaugeError, match=r"would run whatever code .* --allow-pickle"):
            scores(folder)
    for source in (folder, folder / "MLmodel"):
        np.testing.assert_allclose(scores(source, allow_pickle=is_pickled), expected, atol=1e-5)


def test_a_folder_cannot_vouch_for_itself(tmp_path):
    model = make_pipeline(FunctionTransformer(noisy_table), LogisticRegression())
    trusted = {"serialization_format": "skops", "skops_trusted_types": ["owners.noisy_table"]}
    mlflow.sklearn.save_model(model, folder := tmp_path / "model", **trusted, **BARE)
    with pytest.raises(LeakgaugeError, match=r"owners\.noisy_table.*--trust"):
        scores(folder)
    for manifest, said in [
        ("flavors: {sklearn: {pickled_model: ../model/model.skops}}", "inside its folder"),
        ("flavors: {sklearn: {pickled_model: gone.skops}}", "lacks its model's file"),
        ("flavors: !!python/object/apply:os.getcwd []", "is not YAML"),
        ("[" * 5000, "is not YAML"),
        ("", "is not YAML"),
    ]:
        (folder / "MLmodel").write_text(manifest)
        with pytest.raises(LeakgaugeError, match=said):
            scores(folder)
