import joblib
import numpy as np
import pytest
import skops.io
import torch
from onnx import TensorProto
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from torch import nn

from helpers import opened
from leakgauge_models.common import LeakgaugeError, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.estimators.skops_files import is_built_in
from leakgauge_models.training import CloneTrainer
from owners import write_onnx

X = rng_for(0).normal(size=(60, 5)).astype(np.float32)
W = rng_for(1).normal(size=(5, 1))
Y = (X @ W > 0)[:, 0].astype(int)
IMAGES = rng_for(2).integers(0, 256, (9, 3, 6, 5), np.uint8)


def dataset(x, y, classes):
    return Dataset(x, np.asarray(y), np.arange(len(x)).astype(str), classes)


@pytest.mark.parametrize(
    ("weights", "last", "kind"),
    [
        (W, None, "logits"),
        (W, "Sigmoid", "probabilities"),
        (np.c_[-W, W] / 2, None, "logits"),
        (np.c_[-W, W] / 2, "Softmax", "probabilities"),
        (np.c_[-W, W] / 2, "LogSoftmax", "logits"),
    ],
)
@pytest.mark.parametrize("rows", ["N", 1, 7])
def test_one_output_or_two_in_any_batch_size_are_the_same_model(
    tmp_path, weights, last, kind, rows
):
    layers = [(weights, np.zeros(weights.shape[1]))]
    model = opened(write_onnx(tmp_path / "m.onnx", layers, [rows, 5], last))
    assert (model.kind, model.endpoints) == (kind, ("score", "label"))
    expected = softmax(np.c_[0 * X @ W, X @ W], axis=1)
    np.testing.assert_allclose(softmax(model.predict(X), axis=1), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("last", "declared", "said"),
    [
        ("Softmax", "logits", "each row sums to 1"),
        (None, "probabilities", "--outputs logits"),
        ("Sigmoid", None, "rows do not sum to 1"),
    ],
)
def test_outputs_of_another_kind_are_caught(tmp_path, last, declared, said):
    path = write_onnx(tmp_path / "m.onnx", [(np.c_[W, W, -W], np.zeros(3))], ["N", 5], last)
    with pytest.raises(LeakgaugeError, match=said):
        opened(path, outputs=declared)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "native"),
    [
        ([3, 6, 5], TensorProto.FLOAT, {}, IMAGES / 255),
        ([6, 5, 3], TensorProto.UINT8, {}, IMAGES.transpose(0, 2, 3, 1)),
        ([90], TensorProto.FLOAT, {"pixels": 255}, IMAGES),
        ([90], TensorProto.FLOAT, {"channels_last": True}, IMAGES.transpose(0, 2, 3, 1) / 255),
        (
            [3, 6, 5],
            TensorProto.FLOAT,
            {"mean": "0.5,0.5,0.5", "deviation": 2},
            IMAGES / 510 - 0.25,
        ),
    ],
)
def test_images_reach_a_model_in_its_own_layout(tmp_path, shape, dtype, options, native):
    weights, images = rng_for(3).normal(size=(90, 2)), dataset(IMAGES, [0] * 9, ("a", "b"))
    path = write_onnx(tmp_path / "m.onnx", [(weights, [0, 0])], ["N", *shape], None, dtype)
    model = opened(path, images, **options)
    expected = native.reshape(9, -1) @ weights
    np.testing.assert_allclose(model.predict(images.inputs()), expected, rtol=1e-3, atol=1e-4)
    back = model.layout.from_native(model.layout.to_native(images.inputs()))
    np.testing.assert_allclose(back, images.inputs(), atol=1e-6)


@pytest.mark.parametrize("any_rows", [None, ({0: torch.export.Dim.AUTO},)])
def test_an_exported_module_gives_the_gradient_of_the_original(tmp_path, any_rows):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(48, 3)).eval()
    program = torch.export.export(module, (torch.zeros(2, 3, 6, 5),), dynamic_shapes=any_rows)
    torch.export.save(program, tmp_path / "m.pt2")
    model = opened(tmp_path / "m.pt2", mean=0.5, deviation=0.25)
    x, labels = torch.tensor(IMAGES / 255).float().requires_grad_(), np.arange(9) % 3
    loss = nn.functional.cross_entropy(module(4 * x - 2), torch.tensor(labels), reduction="sum")
    loss.backward()
    assert "gradient" in model.endpoints
    found = model.gradients(x.detach().numpy(), labels, of_confidence=False)
    np.testing.assert_allclose(found.gradient, x.grad, atol=1e-5)


def test_a_pickle_is_loaded_only_behind_its_flag(tmp_path):
    joblib.dump(LinearSVC().fit(X, np.where(Y, 7, 3)), path := tmp_path / "m.joblib")
    with pytest.raises(LeakgaugeError, match="--allow-pickle"):
        opened(path)
    model = opened(path, allow_pickle=True)
    assert model.spec.classes == ("3", "7") and (model.predict(X).argmax(axis=1) == Y).mean() > 0.9


def halved(x):
    return x / 2


def test_a_foreign_type_in_a_skops_file_is_refused_by_name_until_trusted(tmp_path):
    pipeline = make_pipeline(FunctionTransformer(halved), LogisticRegression()).fit(X, Y)
    skops.io.dump(pipeline, path := tmp_path / "m.skops")
    name = f"{__name__}.halved"
    with pytest.raises(LeakgaugeError, match=f"{name}.*--trust"):
        opened(path)
    np.testing.assert_allclose(
        np.exp(opened(path, trust=name).predict(X)), pipeline.predict_proba(X)
    )
    assert not is_built_in("sklearn.datasets._base.clear_data_home")
    assert not is_built_in("sklearn.pipeline.deepcopy")


@pytest.mark.parametrize(
    ("field", "value"), [("left_child", 10**6), ("right_child", 0), ("feature", 5), ("feature", -3)]
)
def test_a_tree_with_a_bad_index_is_refused(tmp_path, field, value):
    forest = RandomForestClassifier(3, random_state=0).fit(X, Y)
    state = (tree := forest.estimators_[1].tree_).__getstate__()
    state["nodes"] = state["nodes"].copy()
    state["nodes"][field][0] = value
    tree.__setstate__(state)
    skops.io.dump(forest, tmp_path / "m.skops")
    with pytest.raises(LeakgaugeError, match="indices point outside"):
        opened(tmp_path / "m.skops")


def test_boosted_trees_are_checked_too(tmp_path):
    model = HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=5).fit(X, Y)
    skops.io.dump(model, path := tmp_path / "m.skops")
    assert opened(path).spec.shape == (5,)
    model._predictors[0][0].nodes["left"][0] = 999
    skops.io.dump(model, path)
    with pytest.raises(LeakgaugeError, match="indices point outside"):
        opened(path)


def test_a_function_may_return_any_callable_and_labels_close_score(tmp_path):
    source = (
        "import numpy\ndef load():\n    return lambda x: numpy.where(x[:, 0] > 0, 'up', 'no')\n"
    )
    (tmp_path / "signs.py").write_text(source)
    model = opened(f"{tmp_path}/signs.py:load", dataset(X, Y, ("no", "up")))
    assert model.endpoints == ("label",)
    assert (model.predict(X).argmax(axis=1) == (X[:, 0] > 0)).all()
    with pytest.raises(LeakgaugeError, match=r"Cannot import .*no attribute 'lode'"):
        opened(f"{tmp_path}/signs.py:lode")


def test_a_clone_that_never_met_a_rare_class_still_lines_up(tmp_path):
    labels = np.r_[1, 2 * Y[1:]]
    original = LogisticRegression(class_weight={"a": 1, "b": 2, "c": 1})
    skops.io.dump(original.fit(X, np.array([*"abc"])[labels]), tmp_path / "m.skops")
    everyone = dataset(X, labels, ("a", "b", "c"))
    trainer = CloneTrainer.of(str(tmp_path / "m.skops"), ModelOptions())
    model = trainer.train_model(everyone, everyone.take(slice(1, None)), 0)
    shares = softmax(model.predict(X), axis=1)
    assert shares[:, 1].max() < 1e-40 and (shares.argmax(axis=1) == labels).mean() > 0.9


@pytest.mark.parametrize("name", ["m.onnx", "m.skops", "m.pt2", "m.h5"])
def test_a_damaged_model_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(LeakgaugeError, match=name):
        opened(tmp_path / name)
