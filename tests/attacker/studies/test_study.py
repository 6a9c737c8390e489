import numpy as np
import pytest

import leakgauge
from helpers import ROOT, strict_json
from leakgauge import LeakgaugeError, LocalTarget
from leakgauge.evaluation.metrics import auc
from leakgauge.studies.artifacts import recipe_of
from leakgauge.studies.figures import Figure
from leakgauge.studies.reading import read_study
from leakgauge_service.log.query_log import read_entries

HEAD = """
data = "data.npz"
auxiliary = "auxiliary.npz"
pairs = 4

[models.small]
arch = "mlp"
recipe = { epochs = 30, batch_size = 50, learning_rate = 0.01 }
"""
STUDY = f"""{HEAD}
[models.tail]
arch = "mlp"
recipe = {{ epochs = 5 }}
subset = {{ of = "small", size = "bottom 60%" }}

[variants]
population = {{ method = "rmia", options = {{ population = 100 }} }}
pgd = {{ method = "imia-pgd", options = {{ iterations = 10 }} }}

[defences]
labels = {{ label_only = true }}

[limits]
slow = {{ rate = "50/hour" }}
tight = {{ quota = 4 }}

[[experiments]]
title = "Grid"
targets = "small"
protocols = ["paper", "deployed"]
rankings = ["lgr", "random"]
methods = ["lira", "population"]
sizes = ["20%", "bottom 20%"]
fpr = "5%"
metrics = [
    "auc", "accuracy", "found", "queries", "setup-share",
    "tapc-auc@0.9", "mqb-20", "mqb-queries-20", "mqb-saving-20", "mqb-5000",
]
plot = "roc"

[[experiments]]
title = "Resampled"
targets = ["small", "tail"]
protocols = "paper"
rankings = "random"
methods = ["loss", "pgd"]
pool = 200
sizes = 100
resamples = 5
metrics = ["auc", "queries-per-record", "iterations", "at-cap", "ms-per-record"]
plot = "scatter"

[[experiments]]
title = "Trials"
targets = "small"
pairs = 1
trials = 2
sizes = "bottom 40%"
metrics = ["recurring-1", "recurring-2"]
plot = "line"

[[experiments]]
title = "Defences"
targets = "small"
defences = ["none", "labels"]
limits = ["none", "slow", "tight"]
sizes = 200
fpr = "5%"
tolerated = 10
metrics = ["served-accuracy", "found", "first-alarm", "found-before-alarm", "effect"]
plot = "histogram"
"""


@pytest.fixture(scope="module")
def report(world):
    (world.folder / "study.toml").write_text(STUDY)
    return leakgauge.study(world.folder / "study.toml", out=world.studied)


def value(report, title, metric, **axes):
    (experiment,) = (each for each in report.figures["experiments"] if each["title"] == title)
    (figure,) = (
        f for f in experiment["figures"] if {**axes, "metric": metric}.items() <= f.items()
    )
    return figure["values"][0] if figure["mean"] is None else figure["mean"]


def logged(world):
    logs = world.studied.glob("work/services/*/queries.sqlite")
    return [entry for log in logs for entry in read_entries(log) if entry["outcome"] == "ok"]


def test_a_deployed_cell_is_what_attack_gives_alone(world, report, tmp_path):
    given = {"references": world.refs, "method": "lira", "top": "20%", "fpr": "5%"}
    run = leakgauge.attack(LocalTarget(world.target), out=tmp_path, **given)
    member = world.member(run.ids)
    cell = {"protocol": "deployed", "ranking": "lgr", "method": "lira", "size": "20%"}
    assert value(report, "Grid", "auc", **cell) == pytest.approx(auc(run.scores, member), abs=1e-3)
    assert value(report, "Grid", "found", **cell) == (run.flagged & member).sum()
    assert value(report, "Grid", "auc", **{**cell, "size": "bottom 20%"}) < 0.7
    assert value(report, "Grid", "mqb-saving-20", **cell) > 0.3
    assert value(report, "Grid", "mqb-5000", **cell) == "not reached"


def test_each_cell_is_charged_its_set_up_though_replies_are_bought_once(world, report):
    cell = {"protocol": "paper", "ranking": "lgr", "method": "population", "size": "20%"}
    assert value(report, "Grid", "queries", **cell) == 300
    assert value(report, "Grid", "setup-share", **cell) == pytest.approx(1 / 3)
    records = value(report, "Grid", "mqb-20", **cell)
    assert value(report, "Grid", "mqb-queries-20", **cell) == records + 100
    # Every candidate and the population; the four live runs; and at most the tail's pool.
    bought = sum(entry["rows"] for entry in logged(world) if entry["endpoint"] == "score")
    assert 100 <= bought - 1100 - 2 * (200 + 4) <= 200


def test_resamples_and_trials(report):
    cell = {"target": "small", "method": "pgd"}
    steps = value(report, "Resampled", "iterations", **cell)
    assert 0 < steps < value(report, "Resampled", "queries-per-record", **cell)
    assert report.figures["experiments"][1]["figures"][0]["deviation"] > 0
    once, twice = (value(report, "Trials", f"recurring-{n}") for n in (1, 2))
    assert once + twice == pytest.approx(2) and 0.3 < twice < 1


def test_limits_and_the_largest_quota(world, report, tmp_path):
    def effect(limit):
        return value(report, "Defences", "effect", defence="none", limit=limit)

    assert (effect("slow"), effect("tight")) == ("only delays it, by 3:00:00", "stops it")
    accuracy = value(report, "Defences", "served-accuracy", defence="labels", limit="none")
    held_out = strict_json(world.target / "target.json")["non_member_accuracy"]
    assert accuracy == pytest.approx(held_out, abs=0.003)
    quota = report.figures["experiments"][3]["quotas"][0]["quota"]
    given = {"references": world.refs, "method": "lira", "fpr": "5%", "overwrite": True}
    for budget in np.arange(quota - 3, quota + 1):
        run = leakgauge.attack(LocalTarget(world.target), budget=budget, out=tmp_path, **given)
        assert (run.flagged & world.member(run.ids)).sum() <= 10
    assert 10 <= quota < 40


def test_a_second_run_sends_nothing(world, report):
    before = len(logged(world))
    again = leakgauge.study(world.folder / "study.toml", out=world.studied)
    assert again.figures == report.figures and len(logged(world)) == before
    assert strict_json(world.studied / "report.json") == report.figures


def test_the_monitors_data_is_beside_the_study_file(world):
    text = f'{HEAD}[monitor]\nordinary_data = "others.npz"\n'
    text += '[[experiments]]\ntitle = "T"\ntargets = "small"\nmetrics = "auc"'
    (file := world.folder / "watched.toml").write_text(text)
    assert read_study(file).monitor["ordinary_data"] == str(world.folder / "others.npz")


def test_our_own_words_may_be_in_any_letter_case(tmp_path):
    text = (
        'data = "fashion-mnist"\n[models.small]\narch = "MLP"\nrecipe = { optimiser = "SGD" }\n'
        '[[experiments]]\ntitle = "t"\ntargets = "small"\nmetrics = "AUC"\n'
        'methods = "LiRA"\nrankings = "LGR"\nprotocols = "Paper"\n'
    )
    (file := tmp_path / "study.toml").write_text(text)
    study = read_study(file, (), None, None)
    (cell,), recipe = study.cells(*study.experiments), recipe_of(study.models["small"])
    assert (recipe.arch, recipe.optimiser) == ("mlp", "sgd")
    assert (study.variant(cell.method).method, cell.ranking) == ("lira", "lgr")
    assert cell.protocol == "paper"


def test_a_mean_is_not_taken_over_the_lucky_repeats():
    assert str(Figure({}, [100.0, "not reached"], ",.0f")) == "not reached in 1 of 2"
    assert str(Figure({}, [0.1, 0.3], ".1%")) == "20.0% ± 14.1"


@pytest.mark.parametrize("file", sorted(ROOT.glob("studies/*.toml")), ids=lambda file: file.stem)
def test_the_shipped_studies_are_valid(file):
    assert read_study(file).experiments


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('metric = "auc"', "unknown key 'experiments.0.metric'"),
        ('metrics = "aux"', "Unknown metric 'aux'"),
        ('metrics = "tapc-auc"', "needs a goal"),
        ('metrics = "auc"\nmethods = "lyra"', "'T': Unknown method"),
        ('metrics = "auc"\nsizes = "0.2"', "such as 20%"),
        ('metrics = "first-alarm"\nprotocols = "paper"', "need the deployed protocol"),
        ('metrics = "tpr"\npool = 10', "need the paper protocol"),
        (
            'metrics = "auc"\n[monitor]\nvolumne = "9/hour"',
            r"study.toml: unknown key 'monitor.volumne",
        ),
        ('metrics = "auc"\n[monitor]\nordinary_data = "no.npz"', "monitor.ordinary_data: No data"),
        (f"seeds = {list(range(200))}\nresamples = 1000", "at most 100,000 cells"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, lines, cause):
    text = f'{HEAD}[[experiments]]\ntitle = "T"\ntargets = "small"\n{lines}'
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(LeakgaugeError, match=cause):
        leakgauge.study(tmp_path / "study.toml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_interrupted_run_goes_on_from_its_journal(world, report, tmp_path, monkeypatch):
    text = f'{HEAD}[[experiments]]\ntitle = "T"\ntargets = "small"\nmethods = "label-walk"\n'
    (file := world.folder / "walk.toml").write_text(f'{text}sizes = 50\nmetrics = "queries"')
    given = {"out": tmp_path, "work": world.studied / "work"}
    request, sent = leakgauge.RemoteTarget.request, []

    def counted(self, endpoint, inputs, labels, traffic):
        if len(sent) == 5 and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            raise KeyboardInterrupt
        sent.append(len(inputs))
        return request(self, endpoint, inputs, labels, traffic)

    monkeypatch.setattr(leakgauge.RemoteTarget, "request", counted)
    with pytest.raises(KeyboardInterrupt):
        leakgauge.study(file, **given)
    assert value(leakgauge.study(file, **given), "T", "queries") == sum(sent) > sum(sent[:5])
