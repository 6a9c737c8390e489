"""harden and its retrain.py, on one table with a split column."""

import json

import pytest

import leakgauge
from chat_models import conversations
from leakgauge import LeakgaugeError
from leakgauge.retraining import HardenedAdapter
from retrain_cases import INPUTS, TABLE, TIGHT, assert_same_answers, linear
from retrain_steps import hardened, require_tidy, run_here

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_script_trains_on_the_training_rows_alone(tmp_path, capsys):
    table = TABLE.assign(fold=["1", "0", "val", "2"] * 100)
    training = table[table["fold"].isin(["1", "2"])].drop(columns="fold")
    own = linear().fit(training[INPUTS.columns].to_numpy(), training["label"])
    table.to_csv(tmp_path / "all.csv", index=False)
    given = {"data": tmp_path / "all.csv", "split": "fold:1,2=train,0=test"}
    with hardened(own, given, tmp_path / "safer", TIGHT) as written:
        run_here(written.script)
    assert "trained on 200 records" in capsys.readouterr().out
    assert_same_answers(written, INPUTS.to_numpy())
    require_tidy(written.script)

    training.to_csv(tmp_path / "next.csv", index=False)
    run_here(written.script, tmp_path / "next.csv")
    assert "has no column 'fold', so all its rows are trained on" in capsys.readouterr().err
    assert_same_answers(written, INPUTS.to_numpy())

    table.replace({"fold": {"2": "3"}}).to_csv(tmp_path / "next.csv", index=False)
    with pytest.raises(SystemExit, match=r"'3' \(100 rows\)"):
        run_here(written.script, tmp_path / "next.csv")


def write_split_chats(path, *values):
    records = (
        {"messages": messages, "split": values[row % len(values)]}
        for row, messages in enumerate(conversations(60, 1))
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_an_adapter_is_tuned_again_on_the_training_rows_alone(chat, tmp_path):
    file = write_split_chats(tmp_path / "all.jsonl", "train", "val", "test", "test")
    settings = {"epochs": 1, "learning_rate": 0.005, "trained_on": "answers", "duplicates": "exact"}
    adapter = HardenedAdapter(chat / "tuned", settings, split="split")
    assert adapter.retrain(file, tmp_path / "again") == 15


def test_an_adapter_cannot_be_hardened_without_test_rows(chat, tmp_path):
    file = write_split_chats(tmp_path / "all.jsonl", "train")
    with pytest.raises(LeakgaugeError, match="needs test rows"):
        leakgauge.harden(chat / "tuned", data=file, split="split", out=tmp_path / "out")
