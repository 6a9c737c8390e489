"""The real service gives CatBoost's own answers for a .cbm file, over gRPC and over HTTP."""

import httpx
import numpy as np
import pytest
from catboost import CatBoostRegressor

from catboost_cases import CATEGORIES, HALF, RISK, TABLE, filled, saved, trained
from e2e.processes import service
from leakgauge.targets import BudgetedTarget
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.data import TableOptions, load_data

MEMBERS = TABLE[:HALF]
STAGES = np.array([30, 4, 200])[np.digitize(RISK, [2, 4])]
POISSON = {"kind": CatBoostRegressor, "loss_function": "Poisson"}


def tensor(name, column):
    """A column as a caller sends it, with codes as numbers and blanks as they are."""
    is_text = name in ("ward", "zip")
    cells = column.fillna("") if is_text else column.astype(float).replace(np.nan, None)
    datatype = "BYTES" if is_text else "FP64"
    return {"name": name, "datatype": datatype, "shape": [len(column), 1], "data": cells.tolist()}


@pytest.mark.parametrize(
    ("labels", "settings"), [(TABLE["label"], {}), (STAGES, {}), (np.exp(RISK / 3), POISSON)]
)
def test_served_outputs_are_catboosts_own(tmp_path, labels, settings):
    model, x = trained(y=labels, **settings), filled()[:HALF]
    own = model.predict(x)[:, None] if settings else model.predict_proba(x)
    backwards = TABLE.assign(label=labels)[TABLE.columns[::-1]]
    backwards[:HALF].to_csv(members := tmp_path / "members.csv", index=False)
    flags = "--members", members, "--http", "127.0.0.1:0"
    with service(saved(model, tmp_path), tmp_path / "log.sqlite", *flags) as (process, address, _):
        url = next(line.split()[-1] for line in process.stdout if line.startswith("HTTP"))
        with RemoteTarget(address) as target:
            data = load_data(members, TableOptions(text=CATEGORIES))
            inputs = data.shaped_for(target.describe(data).spec, "It").inputs()
            (over_grpc,) = BudgetedTarget(target).ask("score", inputs)
        tensors = [tensor(name, MEMBERS[name]) for name in reversed(x.columns)]
        reply = httpx.post(f"{url}/v2/models/m/infer", json={"inputs": tensors}, trust_env=False)
    outputs = {output["name"]: output["data"] for output in reply.json()["outputs"]}
    over_http = np.reshape(outputs["predict" if settings else "predict_proba"], own.shape)
    np.testing.assert_allclose(over_grpc, own, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(over_http, own, rtol=1e-5, atol=1e-7)
    if not settings:
        assert outputs["predict"] == model.predict(x).ravel().tolist()
