"""A real MLServer as the upstream, and the real tritonclient as the caller."""

import httpx
import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import tritonclient.grpc as triton

import leakgauge
from e2e.processes import service
from helpers import counter
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import read_entries
from leakgauge_service.models.loading import open_served
from owners import features, forest, patients, read_scores, triton_inputs
from servers import real

# The protocol has no null, so these patients lack no text.
PATIENTS = patients().fillna({"note": "none given"})
TABLE = {"label": "outcome", "id": "patient"}


@pytest.fixture(scope="module")
def mlserver_addresses(tmp_path_factory):
    """Yields its addresses, and the folder with the model and its data."""
    folder = tmp_path_factory.mktemp("mlserver")
    skops.io.dump(model := forest(PATIENTS[::2]), folder / "model.skops")
    PATIENTS[::2].to_csv(folder / "train.csv", index=False)
    PATIENTS[1::2].to_csv(folder / "test.csv", index=False)
    with real.mlserver(model, folder) as addresses:
        yield addresses, folder


@pytest.fixture(scope="module")
def mlserver(mlserver_addresses):
    """Gives its gRPC address, its metrics' URL, and that folder."""
    addresses, folder = mlserver_addresses
    return addresses["grpc"], f"http://{addresses['metrics']}/metrics", folder


def answered(metrics_url):
    return counter(metrics_url, "model_infer_request_success_total")


def test_an_existing_client_goes_through_the_proxy_unchanged(mlserver, tmp_path):
    upstream, upstream_metrics, folder = mlserver

    def ask(address, *outputs):
        with triton.InferenceServerClient(address) as client:
            return client.infer(
                "clinic",
                triton_inputs(features(PATIENTS)[:40]),
                outputs=[triton.InferRequestedOutput(name) for name in outputs],
                parameters={"content_type": "pd"},
            )

    members = "--members", folder / "train.csv", "--label", "outcome", "--id", "patient"
    log = tmp_path / "log.sqlite"
    with service(f"--upstream={upstream}/clinic", log, *members) as (_, address, metrics):
        direct = [ask(upstream), ask(upstream, "predict_proba")]
        before = answered(upstream_metrics)
        proxied = [ask(address), ask(address, "predict_proba")]
        for one, other in zip(direct, proxied, strict=True):
            (mine,), (theirs,) = one.get_response().outputs, other.get_response().outputs
            for field in ("name", "datatype", "shape", "parameters"):
                assert getattr(mine, field) == getattr(theirs, field)
        assert (direct[0].as_numpy("predict") == proxied[0].as_numpy("predict")).all()
        np.testing.assert_allclose(
            *(r[1].as_numpy("predict_proba") for r in (direct, proxied)), 1e-12
        )
        run = leakgauge.attack(
            address, method="loss", data=folder / "train.csv", out=tmp_path, **TABLE
        )
        assert run.cost.queries == run.exposure.training_record_hits == 221
        assert counter(metrics, "leakgauge_queries_total") == 80 + 221
        assert counter(metrics, "leakgauge_training_record_hits_total") == 40 + 221
        assert answered(upstream_metrics) - before == 2 + run.cost.requests
    assert sum(entry["rows"] for entry in read_entries(log)) == 80 + 221


def test_attack_and_audit_query_it_directly(mlserver, tmp_path):
    upstream, metrics, folder = mlserver
    before, given = answered(metrics), {"method": "loss", "data": folder / "test.csv", **TABLE}
    assert leakgauge.estimate(f"{upstream}/clinic", **given).most_queries == 221
    run = leakgauge.attack(f"{upstream}/clinic", out=tmp_path / "run", **given)
    assert run.exposure is None and answered(metrics) - before == run.cost.requests
    table = PATIENTS[1::2].set_index("patient", drop=False)
    shares = joblib.load(folder / "model.joblib").predict_proba(features(table))
    own = pd.Series(np.where(table["outcome"] == "worse", shares[:, 1], shares[:, 0]), table.index)
    np.testing.assert_allclose(np.exp(read_scores(run.path / "scores.csv")), own, atol=1e-6)

    files = {"members": folder / "train.csv", "non_members": folder / "test.csv"}
    quick = {"like": folder / "model.skops", "pairs": 3, "methods": ["rmia"], "workers": 1}
    made = leakgauge.audit(f"{upstream}/clinic", out=tmp_path / "audit", **files, **quick, **TABLE)
    assert made.figures["leakage_detected"]
    assert "not observed" in made.figures["summary"]["Would you have noticed?"][0]


@pytest.mark.parametrize("wire", ["http", "grpc"])
def test_all_fields_give_mlservers_own_replies(mlserver_addresses, serve, wire):
    addresses, folder = mlserver_addresses
    route = "/v2/models/clinic/infer"
    direct = f"http://{addresses['http']}{route}"
    address = direct if wire == "http" else f"{addresses['grpc']}/clinic"
    settings = {
        "members": str(folder / "train.csv"),
        "table": TABLE,
        "http": "127.0.0.1:0",
        "upstream": {"address": address, "pass_fields": "all"},
    }
    served = open_served(None, ServiceConfig.checked(settings))
    running = serve(served.model, served.training_set, **settings)
    rows = features(PATIENTS)[:40]
    for outputs in ([], ["predict_proba"], ["predict_proba", "predict"]):
        if wire == "http":
            body = {"id": "mine", "parameters": {"content_type": "pd"}, "inputs": json_inputs(rows)}
            if outputs:
                body["outputs"] = [{"name": name} for name in outputs]
            ours, theirs = (
                httpx.post(url, json=body) for url in (running.http_url + route, direct)
            )
            assert theirs.is_success and ours.json() == theirs.json()
            continue
        replies = []
        for target in (running.address, addresses["grpc"]):
            with triton.InferenceServerClient(target) as client:
                wanted = [triton.InferRequestedOutput(name) for name in outputs]
                reply = client.infer(
                    "clinic",
                    triton_inputs(rows),
                    outputs=wanted,
                    request_id="mine",
                    parameters={"content_type": "pd"},
                )
            replies.append(reply.get_response())
        # Beside raw contents, MLServer sends an empty message where we send none.
        for output in replies[1].outputs:
            assert not output.contents.ListFields()
            output.ClearField("contents")
        assert replies[0] == replies[1]


def json_inputs(rows):
    inputs = []
    for name, column in rows.items():
        entry = {"name": name, "shape": [len(rows), 1]}
        if pd.api.types.is_numeric_dtype(column):
            entry |= {"datatype": "FP64", "data": column.astype(float).fillna(0).tolist()}
        else:
            entry |= {"datatype": "BYTES", "data": column.tolist()}
            entry["parameters"] = {"content_type": "str"}
        inputs.append(entry)
    return inputs
