"""No command deletes or replaces a file that it did not write, and a failed write is named."""

import re

import pytest
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from leakgauge import LeakgaugeError, LocalTarget
from leakgauge_models.training import Recipe
from leakgauge_service.models.target_folder import train_target
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(100)
STUDY = """data = "{}"
[models.m]
arch = "mlp"
[[experiments]]
title = "T"
targets = "m"
metrics = "auc"
"""


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def audit(out, **changes):
    model = fit_first_half(DecisionTreeClassifier(), TABLE)
    given = {"pairs": 2, "methods": ["rmia"], **halves(TABLE), **changes}
    return leakgauge.audit(model, out=out, **given)


@pytest.fixture
def commands(world, tmp_path):
    """Each writes into the folder that it is given, with leave to replace its own earlier work."""

    def attack(out):
        given = {"data": world.data, "method": "loss", "top": 10, "overwrite": True}
        return leakgauge.attack(LocalTarget(world.target), out=out, **given)

    (study := tmp_path / "study.toml").write_text(STUDY.format(world.data))
    return {
        "audit": audit,
        "attack": attack,
        "demo": leakgauge.demo,
        "rank": lambda out: leakgauge.rank(world.data, arch="mlp", epochs=1, pairs=1, out=out),
        "report": lambda out: leakgauge.report([attack(tmp_path / "run")], out=out),
        "study": lambda out: leakgauge.study(study, out=out),
        "train": lambda out: train_target(
            str(world.data), Recipe(arch="mlp", epochs=1), out, overwrite=True
        ),
    }


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("audit", "risk.csv"),
        ("attack", "scores.csv"),
        ("attack", "run.json"),
        ("rank", "ranking.csv"),
        ("rank", "candidates.npz"),
        ("report", "index.html"),
        ("report", "report.json"),
        ("report", "flagged.csv"),
        ("study", "index.html"),
        ("train", "membership.csv"),
        ("train", "recipe.json"),
        ("train", "model.safetensors"),
    ],
)
def test_a_users_file_under_one_of_our_names_is_not_replaced(commands, tmp_path, name, file):
    put(out := tmp_path / "out", file)
    with pytest.raises(LeakgaugeError, match=re.escape(str(out / file))):
        commands[name](out)
    assert (out / file).read_text() == "mine"


@pytest.mark.parametrize("name", ["audit", "attack", "demo", "rank", "report", "study", "train"])
@pytest.mark.parametrize("below", ["", "deeper"])
def test_a_file_where_a_folder_is_needed_is_named(commands, tmp_path, name, below):
    put(tmp_path, "taken")
    with pytest.raises(LeakgaugeError, match="taken is a file"):
        commands[name](tmp_path / "taken" / below)


def test_an_audit_replaces_neither_its_own_input_nor_a_ranking(tmp_path):
    audit(tmp_path)
    halves(TABLE)["members"].to_csv(members := tmp_path / "membership.csv", index=False)
    with pytest.raises(LeakgaugeError, match=r"membership\.csv is an input"):
        audit(tmp_path, members=members)
    assert members.read_text().startswith("x0,")
    (ranking := tmp_path / "references/ranking.csv").write_text("id,rank,score\n")
    with pytest.raises(LeakgaugeError, match=r"ranking\.csv is not from an audit"):
        audit(tmp_path, seed=1)
    assert ranking.exists() and (tmp_path / "references/models/pair000a.skops").exists()


def test_a_second_audit_replaces_its_own_files_and_keeps_the_users(tmp_path):
    audit(tmp_path, methods=["loss"])
    mine = "runs/my-attack/scores.csv", "runs/loss/notes.txt", "service/mine.toml"
    put(tmp_path, *mine, "references/why.txt", "most-exposed.png")
    audit(tmp_path, seed=1)
    for name in (*mine, "references/why.txt", "most-exposed.png"):
        assert (tmp_path / name).read_text() == "mine"
    assert not (tmp_path / "runs/loss/scores.csv").exists()
    with pytest.raises(LeakgaugeError, match=r"report\.json is not from `leakgauge report`"):
        leakgauge.report([tmp_path / "runs/rmia"], out=tmp_path)


def test_a_write_that_fails_names_its_file(commands, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.replace", full)
    with pytest.raises(LeakgaugeError, match=r"Cannot write .*/out/\S+: No space left"):
        commands["rank"](tmp_path / "out")
