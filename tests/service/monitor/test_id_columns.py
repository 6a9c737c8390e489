"""A column that only names the records must not decide whether a query matches."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import leakgauge
from helpers import counter, opened
from leakgauge import LeakgaugeError
from leakgauge.targets import BudgetedTarget
from leakgauge_models.data import TableOptions, load_data
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from leakgauge_service.monitor.id_columns import id_columns
from one_process import one_process
from owners import halves, noisy_table
from servers.scripted import scripted

TABLE = noisy_table(400)
ROWS = np.random.default_rng(0).permutation(400)
CODES = [f"C{row:05}" for row in ROWS]
AMOUNTS = np.random.default_rng(0).lognormal(14, 1, 400).round()


@pytest.fixture
def loaded(tmp_path):
    def load(table):
        table.to_csv(tmp_path / "members.csv", index=False)
        return load_data(tmp_path / "members.csv", TableOptions(label="label"))

    return load


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("customer", CODES, True),
        ("customer_id", 977 * ROWS, True),
        ("row", 2 * ROWS, True),
        ("account", 10**9 + 977_001 * ROWS, True),
        ("patientId", ROWS // 4, True),
        ("store_id", ROWS % 10, False),
        ("cents", AMOUNTS, False),
        ("days", ROWS // 2, False),
        ("seen", [f"{1600 + row}-01-31T09:30" for row in ROWS], False),
        ("remark", [f"seen {code} today" for code in CODES], False),
    ],
)
def test_ids_are_told_from_features(loaded, name, values, is_id):
    table = TABLE.drop(columns="label").assign(**{name: values}, label=TABLE["label"])
    expected = [6] if is_id else []
    assert id_columns(loaded(table)) == id_columns(loaded(pd.concat([table] * 3))) == expected


def test_a_column_that_is_all_that_tells_records_apart_is_an_id_only_by_name_or_form(loaded):
    urls = [f"example.org/{row}" for row in ROWS]
    table = pd.DataFrame({"url": urls, "kind": ROWS % 3, "label": ROWS % 2})
    assert id_columns(loaded(table.assign(url=CODES))) == [0]
    assert id_columns(loaded(table)) == []
    assert id_columns(loaded(table.rename(columns={"url": "customer_id"}))) == [0]
    ratings = pd.DataFrame({"user_id": ROWS // 20, "item_id": ROWS % 20, "label": ROWS % 2})
    assert id_columns(loaded(ratings)) == []


@pytest.mark.parametrize("ids", [CODES, ROWS], ids=["text", "numbers"])
def test_a_model_that_takes_the_id_is_watched_under_any_id(loaded, serve, tmp_path, ids):
    table = TABLE.assign(customer_id=ids)
    features = table.drop(columns="label")
    drop_id = make_column_transformer(("drop", ["customer_id"]), remainder="passthrough")
    model = make_pipeline(drop_id, RandomForestClassifier(10, random_state=0))
    model.fit(features[:200], table["label"][:200])
    with one_process():
        leakgauge.audit(model, out=tmp_path / "out", pairs=2, methods=["lira"], **halves(table))
    ordinary, members = loaded(table[200:]), loaded(table[:200])
    service = serve(
        opened(model, members), members, ordinary=ordinary, monitor={"risk": tmp_path / "out"}
    )
    design = service.core.monitor.design
    assert any("ignores 'customer_id'" in note for note in design.notes)
    assert "lack" not in design.risks.description

    renamed = loaded(table[:200].assign(customer_id=ids[200:]))
    with leakgauge.RemoteTarget(service.address, client="a") as target:
        for data in (renamed, members):
            BudgetedTarget(target).ask("score", data.inputs())
    totals = ("training_record_hits_total", "near_duplicate_queries_total", "members_exposed")
    counted = [counter(service.metrics_url, f"leakgauge_{name}") for name in totals]
    assert counted == [400, 200, pytest.approx(sum(design.weights))]
    assert sum(design.weights) < 150  # a record that the risks lacked would count as 1


def test_a_proxy_refuses_to_take_an_id_for_an_input_unless_told_to(loaded, tmp_path):
    def columns(id=None, columns=None):
        settings = {
            "members": str(tmp_path / "members.csv"),
            "table": {"label": "label", "id": id},
            "model": {"columns": columns},
            "upstream": {"address": server.url},
        }
        return open_served(None, ServiceConfig.checked(settings)).model.spec.columns

    loaded(TABLE[["x0", "x1", "label"]].assign(customer=CODES))
    with scripted(lambda _, body: {"predictions": [[0.4, 0.6]] * len(body["instances"])}) as server:
        with pytest.raises(LeakgaugeError, match=r"Give --id customer, .* columns=x0,x1$"):
            columns()
        assert columns(id="customer") == ("x0", "x1")
        assert columns(columns=["x0", "customer"]) == ("x0", "customer")


def test_a_column_that_looks_like_an_id_stays_if_the_model_goes_by_it(loaded, serve):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.integers(20, 80, 800),
            "plan": random.integers(8, size=800),
            "store_id": random.integers(200, size=800),
            "label": random.integers(2, size=800),
        }
    )
    ordinary, members = loaded(table[400:]), loaded(table[:400])
    assert id_columns(members) == [2]
    forest = RandomForestClassifier(10, random_state=0)
    forest.fit(table.drop(columns="label")[:400], table["label"][:400])
    design = serve(opened(forest, members), members, ordinary=ordinary).core.monitor.design
    assert design.id_columns == [] and design.honest_share < 0.03
