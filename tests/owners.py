"""Models and files as an owner would bring them."""

import joblib
import numpy as np
import onnx
import pandas as pd
import skops.io
import tritonclient.grpc as triton
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

TEXT = ["sex", "note"]


def patients():
    """scikit-learn's diabetes patients, with two columns made text and some cells removed."""
    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    table["sex"] = table["sex"].map({1: "Group Ü", 2: "=1+1"})
    notes = np.array(["NA", ' said "no", twice', "007", None], object)
    table["note"] = notes[table["age"].astype(int) % 4]
    table.loc[::9, "bp"] = np.nan
    table["outcome"] = np.where(progression > progression.median(), "worse", "<script>")
    table.insert(0, "patient", [f"P{number:03}" for number in range(len(table))])
    return table


def features(table):
    return table.drop(columns=["patient", "outcome"])


def forest(table, trees=15):
    """Its encoder raises an error on any text that did not arrive intact."""
    text = make_pipeline(SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder())
    encoding = make_column_transformer((text, TEXT), remainder=SimpleImputer())
    model = make_pipeline(encoding, RandomForestClassifier(trees, random_state=0))
    return model.fit(features(table), table["outcome"])


def write_clinic(folder):
    table = patients()
    table[::2].to_csv(folder / "train.csv", index=False)
    table[1::2].to_csv(folder / "test.csv", index=False)
    skops.io.dump(model := forest(table[::2]), folder / "model.skops")
    return model


def noisy_table(rows=600, columns=6, noise=1.0, seed=0):
    """Numbers that a float32 holds, and labels that a forest can only fit by memorising them."""
    random = np.random.default_rng(seed)
    x = random.integers(-128, 128, (rows, columns)) / 64
    table = pd.DataFrame(x, columns=[f"x{n}" for n in range(columns)])
    return table.assign(label=(x[:, 0] + noise * random.normal(size=rows) > 0).astype(int))


def halves(table, folder=None, suffix=".csv"):
    """As an audit's `members` and `non_members`: DataFrames, or files in `folder`."""
    middle = len(table) // 2
    parts = {"members": table[:middle], "non_members": table[middle:]}
    if folder is None:
        return parts
    for name, part in parts.items():
        save = part.to_csv if suffix == ".csv" else part.to_parquet
        save(folder / f"{name}{suffix}", index=False)
    return {name: folder / f"{name}{suffix}" for name in parts}


def fit_first_half(model, table):
    members = table[: len(table) // 2]
    return model.fit(members.drop(columns="label"), members["label"])


def accuracy_on_first_half(model, table):
    members = table[: len(table) // 2]
    return (model.predict(members.drop(columns="label")) == members["label"]).mean()


def saved(model, path):
    (skops.io.dump if path.suffix == ".skops" else joblib.dump)(model, path)
    return path


def read_scores(path):
    return pd.read_csv(path, dtype={"id": str}).set_index("id")["score"].sort_index()


def write_onnx(path, layers, shape, last=None, dtype=TensorProto.FLOAT):
    """A perceptron of (weights [inputs, outputs], biases) layers, and perhaps a `last` operator."""
    nodes = [
        helper.make_node("Cast", ["pixels"], ["cast"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["cast"], ["h0"]),
    ]
    weights = []
    for n, layer in enumerate(layers):
        names = f"w{n}", f"b{n}"
        weights += map(numpy_helper.from_array, [np.float32(each) for each in layer], names)
        after = "Relu" if n + 1 < len(layers) else last or "Identity"
        nodes.append(helper.make_node("Gemm", [f"h{n}", *names], [f"z{n}"]))
        nodes.append(helper.make_node(after, [f"z{n}"], [f"h{n + 1}"]))
    width = len(layers[-1][1])
    graph = helper.make_graph(
        nodes,
        "perceptron",
        [helper.make_tensor_value_info("pixels", dtype, shape)],
        [helper.make_tensor_value_info(f"h{len(layers)}", TensorProto.FLOAT, [shape[0], width])],
        weights,
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def layers_of(network, pixels=1):
    """A trained `mlp`, with its normalisation folded into the first layer."""
    module = network.module
    (w1, b1), (w2, b2) = (
        (each.weight.detach().numpy().T, each.bias.detach().numpy()) for each in module.body[1::2]
    )
    mean, deviation = module.mean.item(), module.deviation.item()
    return [(w1 / deviation / pixels, b1 - mean / deviation * w1.sum(axis=0)), (w2, b2)]


def triton_inputs(columns):
    """From arrays by name, or a DataFrame. Parameters tell MLServer which inputs are text."""
    inputs = []
    for name, values in columns.items():
        if isinstance(values, pd.Series):
            is_text = not pd.api.types.is_numeric_dtype(values)
            values = (values.fillna("").to_numpy(object) if is_text else values.to_numpy())[:, None]
        tensor = triton.InferInput(name, values.shape, triton.np_to_triton_dtype(values.dtype))
        tensor.set_data_from_numpy(values)
        if values.dtype == object:
            tensor._input.parameters["content_type"].string_param = "str"
        inputs.append(tensor)
    return inputs


def rare_class_table(rows=4000, seed=0):
    """Three classes, of which one has 5% of the rows. A twentieth of the labels are random."""
    x, y = make_classification(
        rows,
        n_informative=10,
        n_classes=3,
        weights=[0.6, 0.35, 0.05],
        flip_y=0.05,
        class_sep=1.5,
        random_state=seed,
    )
    table = pd.DataFrame(x.round(3), columns=[f"x{n}" for n in range(x.shape[1])])
    return table.assign(label=np.array(["common", "usual", "rare"])[y])
