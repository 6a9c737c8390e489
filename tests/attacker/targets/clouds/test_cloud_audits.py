"""A whole audit through each stand-in must give the figures of the model's file."""

import json
from itertools import chain, repeat

import pandas as pd
import pytest
from xgboost import XGBClassifier

import leakgauge
from owners import TEXT, fit_first_half, halves, noisy_table, write_clinic
from servers import clouds

FIGURES = "leakage_detected", "finding", "auc", "epsilon", "groups"
pytestmark = pytest.mark.usefixtures("in_process")


class Owner:
    """Audits into one folder, so that the references are trained once."""

    def __init__(self, file, model, **records):
        self.file = file
        self.model = model
        self.records = records
        self.out = file.parent / "audit"
        self._of_the_file = None

    def audit(self, model, **more):
        quick = {"like": self.file, "pairs": 2, "methods": ["lira"], "workers": 1, "fpr": "5%"}
        figures = leakgauge.audit(model, out=self.out, **self.records, **quick, **more).figures
        return figures, pd.read_csv(self.out / "risk.csv")

    def require_the_files_figures(self, server):
        self._of_the_file = self._of_the_file or self.audit(self.file)
        wanted, wanted_risk = self._of_the_file
        figures, risk = self.audit(server.url, model_options=server.options)
        assert wanted["leakage_detected"]
        assert {name: figures[name] for name in FIGURES} == {name: wanted[name] for name in FIGURES}
        pd.testing.assert_frame_equal(risk, wanted_risk)
        report = (self.out / "report.json").read_text()
        assert "its deployment 'blue'" in report
        assert server.url in report
        stored = [path for path in self.out.rglob("*") if path.is_file()]
        assert not [path for path in stored if b"hush-" in path.read_bytes()]
        assert not [path for path in stored if b"hush/" in path.read_bytes()]


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    """A pipeline with awkward text and missing cells."""
    folder = tmp_path_factory.mktemp("forest")
    model = write_clinic(folder)
    files = {"members": folder / "train.csv", "non_members": folder / "test.csv"}
    return Owner(folder / "model.skops", model, label="outcome", id="patient", **files)


def test_sagemakers_xgboost(deploy, tmp_path):
    table = noisy_table(400, noise=2)
    table.loc[::7, "x0"] = None
    model = fit_first_half(XGBClassifier(n_estimators=30, n_jobs=1), table)
    model.save_model(tmp_path / "model.ubj")
    owner = Owner(tmp_path / "model.ubj", model, label="label", **halves(table, tmp_path))
    container = clouds.xgboost_container(lambda rows: model.predict_proba(rows)[:, 1])
    owner.require_the_files_figures(deploy("sagemaker", container))


@pytest.mark.parametrize("cloud", clouds.FRONTS)
def test_a_pipeline_of_text_and_numbers(cloud, forest, deploy):
    predict = forest.model.predict_proba
    container = {
        "sagemaker": clouds.mlflow_container(predict),
        "azure": clouds.azure_container(predict),
        "vertex": clouds.automl_container(predict, forest.model.classes_, TEXT),
    }[cloud]
    forest.require_the_files_figures(deploy(cloud, container))


def test_split_traffic_gives_no_verdict_and_the_audit_can_go_on(forest, deploy):
    server = deploy("azure", clouds.azure_container(forest.model.predict_proba))
    options = server.options | {"batch": 50}
    server.traffic = chain(repeat("blue", 5), repeat("green"))
    with pytest.raises(leakgauge.LeakgaugeError, match="more than one model"):
        forest.audit(server.url, model_options=options)
    server.seen.clear()
    chosen = {"azureml-model-deployment": "blue"}
    figures, _ = forest.audit(server.url, model_options=options, headers=chosen)
    assert figures["leakage_detected"]
    rows = sum(len(json.loads(body)["input_data"]["data"]) for *_, body in server.seen)
    assert rows < 442  # it kept the replies that the first model gave
