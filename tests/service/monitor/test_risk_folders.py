"""`monitor.risk`: which folders give risks, and which are refused."""

import io
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

import leakgauge
from e2e.processes import free_port
from e2e.test_replicas import redis_server
from helpers import ROOT, counter, fetch, opened, scrape, strict_json
from leakgauge import LeakgaugeError
from leakgauge.targets import BudgetedTarget
from leakgauge_models.data import TableOptions, load_data
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import read_entries
from leakgauge_service.models.loading import open_served
from leakgauge_service.models.served_network import ServedNetwork
from leakgauge_service.monitor.risks import load_risks
from leakgauge_service.server import upstream_watch
from leakgauge_service.server.process import _announcement
from one_process import one_process
from owners import halves, noisy_table
from servers.scripted import scripted

METRIC = "leakgauge_members_exposed"
TABLE = noisy_table(1200)
MEMBERS = TABLE[:600]


def fitted(model, table=MEMBERS):
    return model.fit(table.drop(columns="label"), table["label"])


def forest(table=MEMBERS):
    return fitted(RandomForestClassifier(20, random_state=0), table)


def audit(model, out, table=TABLE, **options):
    with one_process():
        given = {"pairs": 3, "methods": ["lira"], **halves(table), **options}
        return leakgauge.audit(model, out=out, **given)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    audit(forest(), out := tmp_path_factory.mktemp("audit") / "report")
    return out


@pytest.fixture(scope="module")
def harmless_report(tmp_path_factory):
    audit(fitted(LogisticRegression()), out := tmp_path_factory.mktemp("audit") / "report")
    return out


@pytest.fixture
def proxy(serve, tmp_path):
    """Starts a proxy, whose upstream gives one column of the scores of `upstream.model`."""
    MEMBERS.to_csv(members := tmp_path / "members.csv", index=False)

    def answer(request, body):
        rows = pd.DataFrame(body["instances"], columns=MEMBERS.columns.drop("label"))
        scores = upstream.model.predict_proba(rows)[:, upstream.column]
        noise = upstream.noise * random.normal(size=len(rows))
        return {"predictions": (scores + noise).clip(0, 1).tolist()}

    def start(model, folder, classes=None):
        upstream.model = model
        settings = {
            "members": str(members),
            "table": {"label": "label"},
            "upstream": {"address": upstream.url},
            "monitor": {"risk": folder},
        }
        config = ServiceConfig.checked(settings | {"model": {"classes": classes}})
        served = open_served(None, config)
        return serve(served.model, served.training_set, tmp_path / "log", **settings)

    random = np.random.default_rng(0)
    with ExitStack() as stack:
        start.upstream = upstream = stack.enter_context(scripted(answer))
        upstream.column, upstream.noise = 1, 0
        stack.callback(serve.stop_all)
        yield start


@pytest.fixture
def risks(tmp_path):
    """Loads risks for a model, whose training set is read from a file as the service does."""

    def load(folder, model=None, members=MEMBERS, **options):
        members.to_csv(tmp_path / "members.csv", index=False)
        data = load_data(tmp_path / "members.csv", TableOptions(label="label"))
        return load_risks(folder, opened(model or forest(), data, **options), data)

    return load


def send(service, inputs, client):
    with leakgauge.RemoteTarget(service.address, client=client) as target:
        BudgetedTarget(target).ask("score", inputs)


def test_the_metric_is_secret_and_near_the_members_that_a_client_identified(world, serve, tmp_path):
    service = serve(world.target, monitor={"risk": world.refs})
    run = leakgauge.attack(
        service.address, client="all", references=world.refs, method="learned", out=tmp_path / "run"
    )
    identified = (run.flagged & world.member(run.ids)).sum()
    exposed = counter(service.metrics_url, METRIC, client="all")
    assert exposed == pytest.approx(identified, rel=0.5)
    logged = sum(entry["members_exposed"] for entry in read_entries(service.core.log.path))
    assert exposed == pytest.approx(logged) == run.exposure.members_exposed
    assert METRIC not in fetch(service.metrics_url)

    serve.stop_all()
    restarted = serve(world.target, log=service.core.log.path, monitor={"risk": world.refs})
    assert counter(restarted.metrics_url, METRIC, client="all") == exposed
    plain = serve(world.target)
    assert METRIC not in scrape(plain.metrics_url)
    with leakgauge.RemoteTarget(plain.address) as target:
        assert target.exposure("").members_exposed is None


def test_each_replica_reports_a_clients_whole_total(world, serve, tmp_path):
    members, port = load_data(world.target / "members.npz").inputs(), free_port()

    def totals():
        return [counter(replica.metrics_url, METRIC, client="a") for replica in (one, two)]

    with redis_server(port, tmp_path) as url:
        settings = {"limits": {"redis": url}, "monitor": {"risk": world.refs}}
        one, two = (serve(world.target, **settings) for _ in range(2))
        send(one, members[:300], "a")
        send(two, members[200:400], "a")
        shared, _ = totals()
        assert totals() == [shared, shared]
    send(one, members[400:], "a")
    whole = pytest.approx(sum(one.core.monitor.design.weights))
    assert totals() == [whole, shared] and shared < totals()[0]


def test_records_are_found_by_their_content_and_the_true_flags_play_no_part(
    report, risks, tmp_path
):
    expected = risks(report)
    assert expected.privacy_fault is None and "lack" not in expected.description
    shutil.copytree(report, copy := tmp_path / "copy")
    for private in ("risk.csv", "membership.csv"):
        (copy / private).unlink()
    repeated = pd.concat([MEMBERS, MEMBERS[:50]]).sample(frac=1, random_state=0)
    found = risks(copy, members=repeated[[*reversed(MEMBERS.columns)]])
    assert "lack" not in found.description and (found.values == expected.values).all()
    # A model of the other half gets the very same weights, which is what the block's ε rests on.
    assert (risks(report, forest(TABLE[600:]), TABLE[600:]).values == expected.values).all()


def test_risks_agree_with_the_audits_own(report, risks):
    audited = pd.read_csv(report / "risk.csv")["risk"]
    assert risks(report).values.mean() == pytest.approx(audited.mean(), rel=0.35)


def test_a_few_unknown_records_are_named_and_many_are_refused(report, risks):
    newer = pd.concat([MEMBERS, noisy_table(100, seed=1)])
    assert "lack 20 training records" in risks(report, members=newer[:620]).description
    with pytest.raises(LeakgaugeError, match="lack 100 of the 700 distinct training records"):
        risks(report, members=newer)
    relabelled = MEMBERS.assign(label=(MEMBERS["x1"] > 0).astype(int))
    with pytest.raises(LeakgaugeError, match="other labels for them"):
        risks(report, forest(relabelled), relabelled)
    few = risks(report, members=MEMBERS.assign(label=MEMBERS["label"] ^ (MEMBERS.index < 5)))
    assert (few.values == 1).sum() == 5 and few.mean == risks(report).mean
    other_columns = MEMBERS.rename(columns={"x0": "age"})
    with pytest.raises(LeakgaugeError, match=r"Cannot use monitor\.risk.*'age'"):
        risks(report, forest(other_columns), other_columns)


def test_a_part_of_the_audits_training_set_is_refused(report, risks):
    with pytest.raises(LeakgaugeError, match="lacks about 300 of the 600 training records"):
        risks(report, members=pd.concat([MEMBERS[:300]] * 2))
    assert "--members lacks 20 of the audit's" in risks(report, members=MEMBERS[20:]).description


def test_copies_among_an_audits_records_neither_hide_a_missing_part_nor_pass_for_one(
    risks, tmp_path
):
    members = pd.concat([MEMBERS[:200], MEMBERS[:10]])
    table = pd.concat([members, MEMBERS[:60], TABLE[600:750]])
    audit(model := fitted(LogisticRegression(), members), tmp_path / "out", table, pairs=2)
    assert "lack" not in risks(tmp_path / "out", model, MEMBERS[:200]).description
    with pytest.raises(LeakgaugeError, match="lacks about 50 of the 270"):
        risks(tmp_path / "out", model, MEMBERS[:150])


def test_the_estimate_is_withdrawn_when_the_upstream_outgrows_its_references(
    proxy, harmless_report, report, serve, caplog
):
    inputs = MEMBERS.drop(columns="label").to_numpy(object)
    service = proxy(fitted(LogisticRegression()), harmless_report)
    monitor, watch = service.core.monitor, service.upstream_watch
    send(service, inputs[:400], "a")
    sent = len(proxy.upstream.seen)
    watch.look()
    ((_, _, body),) = proxy.upstream.seen[sent:]
    assert len(body["instances"]) == 32
    assert not set(map(tuple, body["instances"])) & set(map(tuple, inputs))
    assert monitor.members_exposed()["a"] == pytest.approx(400 * monitor.design.risks.mean, rel=0.2)
    assert "\nleakgauge_risks_withdrawn 0" in scrape(service.metrics_url)

    proxy.upstream.model = forest()
    watch.look()
    watch.look()
    assert monitor.members_exposed() is None and METRIC not in scrape(service.metrics_url)
    assert "\nleakgauge_risks_withdrawn 1" in scrape(service.metrics_url)
    assert "risks_withdrawn" not in fetch(service.metrics_url)
    note = monitor.design.notes[-1]
    assert "memorises clearly more" in note and "Audit this model" in note
    assert caplog.text.count(note) == 1
    # By the old risks, these would weigh next to nothing.
    with leakgauge.RemoteTarget(service.address, client="b") as target:
        BudgetedTarget(target).ask("score", inputs[:7])
        exposure = target.exposure("")
    assert "training-records" in [alarm.rule for alarm in exposure.alarms]
    assert exposure.members_exposed is None and "risky-records" not in exposure.rules

    # With the right audit, what was matched since the change counts by its true risks.
    send(service, inputs, "a")
    serve.stop_all()
    monitor = proxy(forest(), report).core.monitor
    assert monitor.members_exposed()["a"] == pytest.approx(sum(monitor.design.weights))


def test_an_upstream_that_is_retrained_alike_keeps_the_estimate_and_counts_records_again(
    proxy, report
):
    inputs = MEMBERS.drop(columns="label").to_numpy(object)
    service = proxy(forest(), report)
    monitor = service.core.monitor
    send(service, inputs, "a")
    proxy.upstream.model = fitted(RandomForestClassifier(20, random_state=1))
    service.upstream_watch.look()
    send(service, inputs, "a")
    whole = sum(monitor.design.weights)
    assert monitor.members_exposed() == {"a": pytest.approx(2 * whole)}
    assert monitor.earlier_exposure == pytest.approx(whole)


def test_a_change_that_noise_hides_is_found_by_checking_the_references(
    proxy, harmless_report, monkeypatch
):
    monkeypatch.setattr(upstream_watch, "_MOST_UNSURE_LOOKS", 2)
    proxy.upstream.noise = 0.15
    service = proxy(fitted(LogisticRegression()), harmless_report)

    def is_estimated_after_a_look():
        service.upstream_watch.look()
        return service.core.monitor.members_exposed() is not None

    assert is_estimated_after_a_look() and is_estimated_after_a_look()
    proxy.upstream.model = forest()
    assert is_estimated_after_a_look() and not is_estimated_after_a_look()


def test_a_lone_score_of_the_first_class_is_named_as_the_cause(proxy, report):
    proxy.upstream.column = 0
    with pytest.raises(LeakgaugeError, match=r"read as that of '1'.* --classes 1,0$"):
        proxy(forest(), report)
    service = proxy(forest(), report, classes=["1", "0"])
    assert "one score is read as that of '0'" in _announcement(service, io.StringIO())


def test_references_that_are_unlike_the_model_are_refused(report, harmless_report, risks):
    linear = fitted(LogisticRegression())
    assert risks(harmless_report, linear).values.mean() < 0.05
    with pytest.raises(LeakgaugeError, match="memorises clearly more"):
        risks(harmless_report)
    with pytest.raises(LeakgaugeError, match="fits its members far less"):
        risks(report, linear)
    with pytest.raises(LeakgaugeError, match="another task"):
        risks(report, fitted(RandomForestRegressor(5)))


def test_a_model_that_gives_only_labels_is_compared_by_those(report, risks):
    model = forest()
    assert risks(report, lambda rows: model.predict(rows), outputs="labels")


def test_a_regressor_and_persons_get_risks(risks, tmp_path):
    table = TABLE.assign(label=TABLE["x0"] + np.random.default_rng(0).normal(size=len(TABLE)))
    model = fitted(RandomForestRegressor(10, random_state=0), table[:600])
    audit(model, tmp_path / "out", table.assign(who=np.arange(len(table)) // 6), person="who")
    found = risks(tmp_path / "out", model, table[:600])
    by_person = pd.read_csv(tmp_path / "out/risk.csv")["risk"].mean()
    assert by_person > 0.3 and 6 * found.values.mean() > 0.7 * by_person
    # Every person is still there, with half of her records.
    with pytest.raises(LeakgaugeError, match="lacks about 300 of the 600"):
        risks(tmp_path / "out", model, table[:600:2])


def test_an_audit_of_the_recipe_gives_risks_and_the_block_warns_of_them(risks, serve, tmp_path):
    audit(model := forest(), tmp_path / "out", non_members=None, pairs=4)
    with pytest.raises(LeakgaugeError, match="lacks about 100 of the 600"):
        risks(tmp_path / "out", members=MEMBERS[:500])
    assert risks(tmp_path / "out").values.mean() > 0.03
    members = load_data(tmp_path / "members.csv", TableOptions(label="label"))
    settings = {"monitor": {"risk": tmp_path / "out"}, "enforce": {"training_records": True}}
    notes = serve(opened(model, members), members, **settings).core.monitor.design.notes
    assert any("trained on the training set itself" in note for note in notes)


def _unmatched(folder):
    figures = json.loads((folder / "report.json").read_text())
    figures["references"]["matched"] = False
    (folder / "report.json").write_text(json.dumps(figures))


def _with_a_stronger_attack(folder):
    figures = json.loads((folder / "report.json").read_text())
    figures["finding"]["tpr"] = {"value": 0.95, "low": 0.9}
    (folder / "report.json").write_text(json.dumps(figures))


def _overwritten(folder):
    models = folder / "references/models"
    shutil.copy(models / "pair000a.safetensors", models / "pair001a.safetensors")


def _with_one_pair(folder):
    manifest = folder / "references/references.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"pairs": 1}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "holds no references"),
        (lambda folder: (folder / "report.json").unlink(), "has not finished"),
        (lambda folder: (folder / "references/models/pair001b.safetensors").unlink(), "missing"),
        (_unmatched, "no references that are like the model"),
        (_with_a_stronger_attack, "identified 95% of the members"),
        (_overwritten, "out of date"),
        (_with_one_pair, "--pairs 2 or more"),
    ],
)
def test_a_folder_that_holds_too_little_is_refused(report, risks, tmp_path, damage, message):
    damage(shutil.copytree(report, tmp_path / "copy"))
    with pytest.raises(LeakgaugeError, match=message):
        risks(tmp_path / "copy")


def test_risks_need_the_training_set(world):
    with pytest.raises(LeakgaugeError, match="Give --members"):
        load_risks(world.refs, ServedNetwork.load(world.target / "model.safetensors"), None)


def test_an_earlier_releases_references_give_risks_by_a_path_from_the_configuration(tmp_path):
    shutil.copytree(ROOT / "tests/released/format-1", stored := tmp_path / "stored")
    (stored / "new.toml").write_text('[monitor]\nrisk = "refs-recipe"\n')
    config = ServiceConfig.from_file(stored / "new.toml")
    served = open_served(str(stored / "target"), config)
    found = load_risks(config.monitor.risk, served.model, served.training_set)
    assert found.description == f"from 4 references in {stored / 'refs-recipe'}"


def test_an_audit_weighs_by_its_own_references_and_ignores_the_owners_clients(tmp_path):
    skops.io.dump(forest(), tmp_path / "model.skops")
    Path(tmp_path, "service.toml").write_text(
        '[monitor]\nrisk = "out"\nclients.careful-plain = { honest_share = "90%" }\n'
        "[enforce]\ntraining_records = true\n"
    )
    audit(tmp_path / "model.skops", tmp_path / "out", config=tmp_path / "service.toml")
    exposure = strict_json(tmp_path / "out/runs/careful-plain/run.json")["exposure"]
    assert {alarm["rule"] for alarm in exposure["alarms"]} == {"training-records", "risky-records"}
    assert "weighed each match" in (tmp_path / "out/index.html").read_text()


def test_an_audit_whose_references_the_monitor_refuses_still_gives_its_finding(tmp_path):
    skops.io.dump(forest(), tmp_path / "model.skops")
    skops.io.dump(fitted(LogisticRegression()), tmp_path / "linear.skops")
    Path(tmp_path, "service.toml").write_text('[monitor]\nrisk = "out"\n[enforce]\nepsilon = 1\n')
    given = {"config": tmp_path / "service.toml", "like": tmp_path / "linear.skops"}
    audit(tmp_path / "model.skops", tmp_path / "out", **given)
    page = (tmp_path / "out/index.html").read_text()
    assert "tested without risks" in page and "weighed each match" not in page
    assert strict_json(tmp_path / "out/report.json")["finding"] is not None
