"""New weights under the same name are noticed before their replies are mixed with stored ones."""

import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from servers.scripted import WEIGHTS, predictions, scores, scripted, write_records

RETRAINED = WEIGHTS * 1.05


def until(request, body):
    """Answers until it has answered `stop` rows."""
    if request.server.answered >= request.server.stop:
        return request.reply({}, 403)
    return predictions(request, body)


@pytest.fixture
def server():
    with scripted(until) as running:
        running.stop = np.inf
        yield running


@pytest.fixture
def attack(server, tmp_path):
    write_records(tmp_path / "data.csv", 100)

    def run(stop=np.inf, out="run", **given):
        server.stop, given = stop, {"method": "loss", "label": "label"} | given
        with leakgauge.InferenceTarget(server.url, model_options={"batch": 20}) as target:
            return leakgauge.attack(target, data=tmp_path / "data.csv", out=tmp_path / out, **given)

    return run


def interrupt(attack, stop, **given):
    with pytest.raises(LeakgaugeError, match="gave 403"):
        attack(stop, **given)


@pytest.mark.parametrize("given", [{}, {"budget": 95}, {"repeats": 3}, {"method": "label-walk"}])
def test_each_resuming_is_charged_as_set_up(attack, server, given):
    for stop in (20, 50):
        interrupt(attack, stop, **given)
    run = attack(**given)
    assert run.cost.queries == server.answered <= given.get("budget", np.inf)
    assert run.cost.setup_queries == run.cost.recheck_queries == 32
    whole = attack(out="whole", **given)
    np.testing.assert_array_equal(run.scores, whole.scores[: len(run.scores)])
    assert len(run.ids) == (63 if "budget" in given else 100)


def test_new_weights_are_refused_and_nothing_is_lost(attack, server):
    interrupt(attack, 40)
    server.weights = RETRAINED
    with pytest.raises(LeakgaugeError, match=r"its model has changed.*--overwrite"):
        attack()
    server.weights = WEIGHTS
    assert attack().cost.queries == server.answered == 100 + 32 + 16


def test_overwrite_starts_afresh_on_new_weights(attack, server):
    interrupt(attack, 40)
    server.weights = RETRAINED
    run = attack(overwrite=True)
    assert run.cost.queries == 100 and (run.scores == attack(out="new").scores).all()


def test_reused_replies_are_rechecked_too(attack, server):
    first = attack(top=50, out="first")
    assert attack(reuse=first.path).cost.queries == 50 + 16
    server.weights = RETRAINED
    for top in (50, 100):
        with pytest.raises(LeakgaugeError, match=r"has changed.*leave out --reuse"):
            attack(reuse=first.path, top=top, out=f"top-{top}")


@pytest.mark.parametrize(("noise", "is_changed"), [(1e-4, False), (0.3, False), (0.01, True)])
def test_a_noisy_model_is_not_taken_for_a_new_one(attack, server, noise, is_changed):
    def answer(request, body):
        request.server.weights = weights + random.normal(0, noise / 30, (3, 3))
        if (document := until(request, body)) is None:
            return None
        noisy = np.array(document["predictions"]) * np.exp(
            random.normal(0, noise, (len(body["instances"]), 3))
        )
        return {"predictions": (noisy / noisy.sum(axis=1, keepdims=True)).tolist()}

    server.answer, weights, random = answer, WEIGHTS, np.random.default_rng(0)
    interrupt(attack, 40)
    if is_changed:
        weights = WEIGHTS * 1.3
        with pytest.raises(LeakgaugeError, match="has changed"):
            attack()
    else:
        assert len(attack().ids) == 100


def test_a_change_behind_a_running_proxy_is_noticed(server, serve, tmp_path):
    write_records(data := tmp_path / "data.csv", 100)
    config = {
        "upstream": {"address": server.url},
        "members": str(data),
        "table": {"label": "label"},
    }
    model = open_served(None, ServiceConfig.checked(config)).model
    address = serve(model, limits={"max_rows": 20}).address
    given = {"method": "loss", "data": data, "label": "label", "out": tmp_path / "run"}
    server.stop = server.answered + 40
    with pytest.raises(LeakgaugeError, match="the upstream failed"):
        leakgauge.attack(address, **given)
    server.stop, server.weights = np.inf, RETRAINED
    with pytest.raises(LeakgaugeError, match="has changed"):
        leakgauge.attack(address, **given)
    server.weights = WEIGHTS
    run = leakgauge.attack(address, **given)
    assert run.cost.queries == run.exposure.queries == 148


def test_an_audit_notices_too_and_keeps_to_its_budget(server, tmp_path):
    files = {name: tmp_path / f"{name}.csv" for name in ("members", "non_members")}
    x = [write_records(path, 200, seed) for seed, path in enumerate(files.values())]
    assert np.abs(scores(x[0], RETRAINED) - scores(x[0])).max() < 0.03
    given = {"label": "label", "pairs": 0, "methods": ["loss"], "model_options": {"batch": 20}}
    given |= {"out": tmp_path / "out", "budget": 600, **files}
    server.stop = 200
    with pytest.raises(LeakgaugeError, match="gave 403"):
        leakgauge.audit(server.url, **given)
    server.stop, server.weights = np.inf, RETRAINED
    with pytest.raises(LeakgaugeError, match=r"has changed.*checks.sqlite to start afresh"):
        leakgauge.audit(server.url, **given)
    server.weights = WEIGHTS
    figures = leakgauge.audit(server.url, **given).figures
    cost = figures["runs"][-1]["cost"]
    assert (cost["queries"], cost["setup_queries"]) == (448, 48)
    assert cost["queries"] + figures["checks"]["accuracy"]["queries"] == server.answered <= 600
