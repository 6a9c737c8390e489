"""Each real server is audited directly and through the proxy, and must give its file's figures."""

import json
from contextlib import ExitStack

import httpx
import numpy as np
import pandas as pd
import pytest
import skops.io

import leakgauge
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import read_entries
from leakgauge_service.models.loading import open_served
from owners import features, forest, patients
from servers import real

# The Open Inference Protocol has no null, so these patients lack numbers and no text.
PATIENTS = patients().fillna({"note": "none given"})
TABLE, KEY = {"label": "outcome", "id": "patient"}, "a-key-for-the-auditor"
FIGURES = "leakage_detected", "finding", "auc", "epsilon", "groups"
ADDRESSES = {
    "mlflow": ("mlflow", "{}"),
    "mlserver-rest": ("mlserver", "http://{0[http]}/v2/models/clinic/infer"),
    "kserve-grpc": ("kserve", "{0[grpc]}/clinic"),
    "kserve-rest": ("kserve", "http://{0[http]}/v2/models/clinic/infer"),
    "kserve-v1": ("kserve", "http://{0[http]}/v1/models/clinic:predict"),
}
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    import mlflow.sklearn

    folder, model = tmp_path_factory.mktemp("owner"), forest(PATIENTS[::2])
    skops.io.dump(model, folder / "model.skops")
    PATIENTS[::2].to_csv(folder / "train.csv", index=False)
    PATIENTS[1::2].to_csv(folder / "test.csv", index=False)
    mlflow.sklearn.save_model(
        model,
        folder / "logged",
        signature=mlflow.models.infer_signature(features(PATIENTS)),
        pyfunc_predict_fn="predict_proba",
        pip_requirements=[],
        serialization_format="cloudpickle",
    )
    return folder, model


@pytest.fixture(scope="module")
def address_of(owner, tmp_path_factory):
    """Starts each server when it is first asked for."""
    (folder, model), servers = owner, {}
    with ExitStack() as stack:

        def address(name):
            server, form = ADDRESSES[name]
            if server not in servers:
                given = (
                    [folder / "logged"]
                    if server == "mlflow"
                    else [model, tmp_path_factory.mktemp(server)]
                )
                servers[server] = stack.enter_context(getattr(real, server)(*given))
            return form.format(servers[server])

        yield address


@pytest.fixture(scope="module")
def audited(owner):
    """Audits a MODEL, always into one folder, so that the references are trained once."""
    folder = owner[0]

    def audit(model, **more):
        files = {"members": folder / "train.csv", "non_members": folder / "test.csv"}
        quick = {"like": folder / "model.skops", "pairs": 2, "methods": ["lira"], "workers": 1}
        made = leakgauge.audit(
            model, out=folder / "audit", fpr="5%", **files, **quick, **TABLE, **more
        )
        risk = pd.read_csv(folder / "audit/risk.csv")
        return {name: made.figures[name] for name in FIGURES}, risk

    return audit


@pytest.fixture(scope="module")
def of_the_file(owner, audited):
    figures, risk = audited(owner[0] / "model.skops")
    assert figures["leakage_detected"]
    return figures, risk


def proxy(serve, address, folder, **config):
    given = {"upstream": {"address": address}, "members": str(folder / "train.csv"), "table": TABLE}
    served = open_served(None, ServiceConfig.checked(given))
    keys = [{"client": "auditor", "key": KEY, "scopes": ["score", "label", "operator"]}]
    return serve(served.model, served.training_set, http="127.0.0.1:0", keys=keys, **config)


@pytest.mark.parametrize("name", ADDRESSES)
def test_an_audit_gives_the_files_figures(name, owner, address_of, audited, of_the_file, serve):
    address = address_of(name)
    running = proxy(serve, address, owner[0])
    path = "/v2/models/clinic/infer" if name == "kserve-grpc" else httpx.URL(address).path
    for model, key in ((address, None), (running.address, KEY), (running.http_url + path, KEY)):
        figures, risk = audited(model, api_key=key)
        assert figures == of_the_file[0]
        pd.testing.assert_frame_equal(risk, of_the_file[1])


def requests_to(name, rows):
    """Bodies as each server's own documentation has them."""
    plain = rows.astype(object).where(rows.notna(), None)
    if name == "mlflow":
        yield {"json": {"dataframe_split": plain.to_dict("split")}}
        yield {"json": {"dataframe_records": plain[rows.columns[::-1]].to_dict("records")}}
        yield {"json": {"inputs": plain.to_dict("list")}}
        yield {
            "content": json.dumps({"instances": rows.to_dict("records")}),
            "headers": {"content-type": "application/json"},
        }
        yield {"content": rows.to_csv(index=False), "headers": {"content-type": "text/csv"}}
    elif name == "kserve-v1":
        for key in ("instances", "inputs"):
            yield {"json": {key: [[row] for row in plain.to_dict("records")]}}
    else:
        inputs = [
            {"name": column, "shape": [len(rows), 1], "data": cells.tolist(), "datatype": "FP64"}
            | (
                {"datatype": "BYTES", "parameters": {"content_type": "str"}}
                if isinstance(cells.iloc[0], str)
                else {}
            )
            for column, cells in plain.items()
        ]
        asked = {"id": "7", "parameters": {"content_type": "pd"}, "inputs": inputs}
        yield {"json": asked}
        if name == "mlserver-rest":
            yield {"json": asked | {"outputs": [{"name": "predict_proba"}]}}


@pytest.mark.parametrize("name", [name for name in ADDRESSES if name != "kserve-grpc"])
def test_an_existing_client_changes_only_its_address_and_adds_a_key(name, owner, address_of, serve):
    address, rows = address_of(name), features(PATIENTS[::2]).query("note != 'NA'")[:20]
    running, sent = proxy(serve, address, owner[0]), 0
    for request in requests_to(name, rows):
        direct = httpx.post(address, **request).raise_for_status().json()
        request["headers"] = request.get("headers", {}) | {"authorization": f"Bearer {KEY}"}
        through = httpx.post(running.http_url + httpx.URL(address).path, **request)
        through, sent = through.raise_for_status().json(), sent + len(rows)
        if "outputs" in direct:
            assert (through["id"], through["model_name"]) == (direct["id"], direct["model_name"])
            (direct,), (through,) = direct["outputs"], through["outputs"]
        direct = {key: value for key, value in direct.items() if value is not None}
        assert direct.keys() == through.keys()
        for key, value in direct.items():
            if np.array(value).dtype.kind == "f":
                np.testing.assert_allclose(through[key], value, 1e-12)
            else:
                assert through[key] == value
    entries = [*read_entries(running.core.log.path)]
    assert sum(each["rows"] for each in entries) == sent
    assert sum(each["training_record_hits"] for each in entries) == sent


def test_an_mlflow_folder_gives_them_too(owner, audited, of_the_file):
    with pytest.raises(leakgauge.LeakgaugeError, match="--allow-pickle"):
        audited(owner[0] / "logged")
    figures, risk = audited(owner[0] / "logged", model_options={"allow_pickle": True})
    assert figures == of_the_file[0] and risk.equals(of_the_file[1])


@pytest.mark.parametrize("name", ["mlflow", "mlserver-rest"])
def test_passing_all_fields_gives_equal_replies(name, owner, address_of, serve):
    address, rows = address_of(name), features(PATIENTS[::2]).query("note != 'NA'")[:20]
    running = proxy(serve, address, owner[0], upstream={"pass_fields": "all"})
    for request in requests_to(name, rows):
        direct = httpx.post(address, **request).raise_for_status().json()
        request["headers"] = request.get("headers", {}) | {"authorization": f"Bearer {KEY}"}
        through = httpx.post(running.http_url + httpx.URL(address).path, **request)
        assert through.json() == direct
