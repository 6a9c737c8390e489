import shutil

import pytest

import leakgauge

STUDY = """
data = "data.npz"
auxiliary = "auxiliary.npz"
pairs = 3
monitor = { ordinary_data = "auxiliary.npz" }

[models.small]
arch = "mlp"
recipe = { epochs = 30, batch_size = 50, learning_rate = 0.01 }

[variants]
dimmed = { method = "lira", disguise = "brightness=0.9" }
spread = { method = "lira", clients = 5 }

[defences]
exact-count = { monitor = { training_records = "50/hour" } }
block = { enforce = { training_records = true, epsilon = 100 } }

[[experiments]]
title = "Careful"
targets = "small"
defences = ["exact-count", "block"]
methods = ["lira", "dimmed", "spread"]
sizes = 300
fpr = "5%"
best_attacker = true
metrics = [
    "first-alarm", "found-before-alarm", "blocked-at", "found-before-block", "served-accuracy",
]
"""


@pytest.fixture
def file(world, tmp_path):
    for data in (world.data, world.auxiliary):
        shutil.copy(data, tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


@pytest.mark.long
def test_each_defence_gets_its_best_attacker(file, tmp_path):
    made = leakgauge.study(file, out=tmp_path / "out")
    (experiment,) = made.figures["experiments"]
    cell = {(f["defence"], f["method"], f["metric"]): f["values"][0] for f in experiment["figures"]}
    assert cell["exact-count", "dimmed", "first-alarm"] == "no alarm"
    assert cell["exact-count", "lira", "blocked-at"] == "no block"
    # No run's alarm is hastened by another's, and no block cuts the accuracy check short.
    assert len({cell["block", each, "first-alarm"] for each in ("lira", "dimmed")}) == 1
    assert (
        cell["block", "lira", "served-accuracy"] == cell["exact-count", "lira", "served-accuracy"]
    )
    assert (cell["block", "dimmed", "blocked-at"], cell["block", "spread", "blocked-at"]) == (
        32,
        160,
    )
    counted, blocked = experiment["best_attackers"]
    for row in (counted, blocked):
        for event in ("alarm", "block"):
            each = [
                cell[row["defence"], m, f"found-before-{event}"]
                for m in ("lira", "dimmed", "spread")
            ]
            assert row[f"before_{event}"]["identified"] == pytest.approx(max(each), rel=0.1)
    assert counted["before_alarm"]["identified"] > 40 > 10 >= blocked["before_alarm"]["identified"]
    assert (blocked["before_block"]["attacker"], blocked["before_block"]["queries"]) == (
        "spread",
        160,
    )
    assert "Careful: best attacker" in made.text


@pytest.mark.long
def test_weighing_by_risk_does_not_stop_a_crafted_disguise(file, tmp_path):
    text = STUDY[: STUDY.index("[variants]")].replace('npz" }', 'npz", risk = true }')
    text += """
        [variants]
        crafted = { method = "lira", disguise = "crafted" }

        [[experiments]]
        title = "Risk"
        targets = "small"
        methods = ["lira", "crafted"]
        sizes = 200
        fpr = "5%"
        metrics = ["matched", "first-alarm"]
    """
    file.write_text(text)
    (experiment,) = leakgauge.study(file, out=tmp_path / "out").figures["experiments"]
    cell = {(f["method"], f["metric"]): f["values"][0] for f in experiment["figures"]}
    assert (
        cell["lira", "matched"] == pytest.approx(0.5, abs=0.1) and cell["lira", "first-alarm"] < 50
    )
    assert cell["crafted", "matched"] <= 0.02 and cell["crafted", "first-alarm"] == "no alarm"
    # The owner's references are not the attacker's.
    assert len([*tmp_path.glob("out/work/references/*")]) == 2


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("epsilon = 100", "epsilom = 1", "epsilom"),
        ('training_records = "50/hour"', 'risk = "refs"', "write risk = true"),
        ("brightness=0.9", "dim", "variant 'dimmed'.*no step 'dim'"),
        ("clients = 5", 'cover = "absent.npz"', "variant 'spread'.*absent.npz"),
    ],
)
def test_a_mistake_is_named_before_any_training(file, tmp_path, right, wrong, message):
    file.write_text(STUDY.replace(right, wrong))
    with pytest.raises(leakgauge.LeakgaugeError, match=message):
        leakgauge.study(file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
