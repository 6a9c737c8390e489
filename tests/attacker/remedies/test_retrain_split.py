"""harden and its retrain.py, on one table with a split column."""

import json

import pytest
import torch
from safetensors.torch import load_file

import leakgauge
from chat_models import ADDRESSES, conversations
from leakgauge import LeakgaugeError
from one_process import one_process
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


def write_split_chats(path, **chats_by_value):
    records = (
        {"messages": messages, "split": value}
        for value, chats in chats_by_value.items()
        for messages in chats
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_an_adapter_is_tuned_again_on_the_training_rows_alone(chat, tmp_path, capsys):
    members, others = conversations(48, 1, ADDRESSES), conversations(31, 2)
    file = write_split_chats(tmp_path / "all.jsonl", dev=others[:7], train=members, test=others[7:])
    quick = {"pairs": 0, "accept_weak": True, "methods": ["base-ratio"], "epochs": 2}
    with one_process():
        report = leakgauge.harden(
            chat / "tuned", data=file, split="split", out=tmp_path / "out", **quick
        )
    for text in (report.text, report.page.read_text(), json.dumps(report.figures)):
        assert "left out 7 validation rows" in " ".join(text.split())

    run_here(report.script, "--out", tmp_path / "again")
    assert "trained on 48 records" in capsys.readouterr().out
    first, second = (
        load_file(folder / "adapter_model.safetensors")
        for folder in (report.model, tmp_path / "again")
    )
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_an_adapter_cannot_be_hardened_without_test_rows(chat, tmp_path):
    file = write_split_chats(tmp_path / "all.jsonl", train=conversations(60, 1))
    with pytest.raises(LeakgaugeError, match="needs test rows"):
        leakgauge.harden(chat / "tuned", data=file, split="split", out=tmp_path / "out")
