"""A regressor, served and audited, on scikit-learn's diabetes patients."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from owners import saved, triton_inputs

pytestmark = pytest.mark.usefixtures("in_process")
X, Y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
TABLE = X.assign(label=Y)
FOREST = RandomForestRegressor(20, random_state=0).fit(X[:350], Y[:350])
FILES = {"members": TABLE[:350], "non_members": TABLE[350:]}


@pytest.fixture
def stored(tmp_path):
    TABLE[:350].to_csv(members := tmp_path / "members.csv", index=False)
    return saved(FOREST, tmp_path / "forest.skops"), members


def test_its_served_predictions_are_its_own(stored, served_scores, serve):
    own = FOREST.predict(X[:350])
    np.testing.assert_allclose(served_scores(*stored)[:, 0], own, rtol=1e-6)
    served = open_served(str(stored[0]), ServiceConfig(members=str(stored[1])))
    with triton.InferenceServerClient(serve(served.model, name="m").address) as client:
        reply = client.infer("m", triton_inputs(dict(X[:350].items())))
    np.testing.assert_allclose(reply.as_numpy("predict")[:, 0], own, rtol=1e-6)


def test_the_signed_residual_beats_its_size(tmp_path):
    made = leakgauge.audit(FOREST, out=tmp_path, **FILES).figures
    aucs = {run["name"]: run["leakage"]["auc"]["value"] for run in made["runs"]}
    assert aucs["lira"] > 0.85 > 0.83 > aucs["loss"] > 0.7
    assert made["task"] == "regression" and len(made["groups"]["class"]) > 1
    assert made["references"]["share"] == pytest.approx(350 / 442, abs=0.04)


def test_a_live_regressor_is_audited_under_its_policy(stored, serve, tmp_path):
    served = open_served(str(stored[0]), ServiceConfig(members=str(stored[1])))
    address = serve(served.model, disclosure={"decimals": 0}).address
    given = {"like": stored[0], "pairs": 3, "methods": ["lira"], **FILES}
    made = leakgauge.audit(address, out=tmp_path / "out", **given).figures
    assert made["leakage_detected"] and made["policy"] != "full scores"


def test_a_regressor_behind_an_inference_server_is_proxied_and_audited(stored, serve, tmp_path):
    served = open_served(str(stored[0]), ServiceConfig(members=str(stored[1])))
    upstream = {"address": f"{serve(served.model, name='m').address}/m"}
    given = {"members": str(stored[1]), "upstream": upstream, "model": {"task": "regression"}}
    proxy = serve(open_served(None, ServiceConfig.checked(given)).model)
    made = [
        leakgauge.audit(model, task="regression", pairs=0, out=tmp_path / name, **FILES).figures
        for name, model in (("own", FOREST), ("proxied", f"{proxy.address}/m"))
    ]
    assert made[0]["auc"] == made[1]["auc"] and made[0]["leakage_detected"]


def test_a_classifiers_policy_and_methods_are_refused(tmp_path):
    (config := tmp_path / "service.toml").write_text("[disclosure]\nlabel_only = true")
    with pytest.raises(LeakgaugeError, match="label_only is for classifiers"):
        leakgauge.audit(FOREST, config=config, out=tmp_path / "out", **FILES)
    with pytest.raises(LeakgaugeError, match="entropy cannot run"):
        leakgauge.audit(FOREST, methods=["entropy"], out=tmp_path / "out", **FILES)
