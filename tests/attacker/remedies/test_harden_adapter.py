"""`harden` on a chat model's LoRA adapter, and a later audit of the one that it writes."""

import hashlib
import json
import re
import runpy
import shutil
import stat
from dataclasses import replace
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import leakgauge
from awkward_names import LONGEST_ABOUT
from chat_models import ADDRESSES, conversations, write_chats
from leakgauge import LeakgaugeError
from leakgauge.audits.read.loading import load_members
from leakgauge.comparisons.stored import Figures
from leakgauge.references.tuning_note import TuningNote
from leakgauge.remedies.adapters import runner
from leakgauge.remedies.adapters.officer import account_of
from leakgauge.remedies.officer.sheet import brief_of
from leakgauge.retraining import HardenedAdapter
from leakgauge_models.common import rng_for
from leakgauge_models.data import TableOptions
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs.training_records import training_record
from officers import assert_fit_for_an_officer, first_screen, stored_brief, whole_sheet
from one_process import one_process
from page_faults import faults_of

ADDRESS = re.compile(r"\w+@example\.org")
SECRET = "Zebedee"  # a pattern that matches nothing, and must stay private


@pytest.fixture(scope="module")
def hardened(chat, tmp_path_factory):
    """The model's own members, and after them a copy, a near copy and a repeated answer."""
    folder = tmp_path_factory.mktemp("hardened")
    members = conversations(48, 1, ADDRESSES)
    question, answer = members[11]
    near_copy = [question | {"content": question["content"].lower()}, answer]
    repeat = [conversations(1, 5)[0][0], members[0][1]]
    given = {
        "members": write_chats(
            folder / "members.jsonl", [*members, members[10], near_copy, repeat]
        ),
        "non_members": chat / "others.jsonl",
        "patterns": [SECRET],
    }
    results, write_page = [], runner.write_page
    with one_process(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "write_page", lambda *a: results.append(a[0]) or write_page(*a))
        report = leakgauge.harden(
            chat / "tuned",
            **given,
            out=folder / "out",
            pairs=0,
            accept_weak=True,
            methods=["base-ratio", "reply-text"],
            about=LONGEST_ABOUT,
            epochs=26,
            model_options={"learning_rate": 0.005},
        )
    return SimpleNamespace(
        report=report, result=results[0], out=folder / "out", given=given, members=members
    )


def test_the_new_adapter_recites_nothing_and_the_page_leads_with_that(hardened):
    report = hardened.report
    before, after = report.figures["recitation"].values()
    assert before["members"] >= 25 and before["items"]["members"] >= 2
    assert (after["members"], after["items"]["members"]) == (0, 0)
    assert report.passed and report.severity_before == "high"
    assert report.identified < report.identified_before / 2
    assert report.settings["epochs"] < 3 and report.settings["learning_rate"] == 0.005
    lead = report.summary.split("held-out loss")[0]
    assert "It recites 0 of 51 members" in " ".join(lead.split())


def test_the_officer_reads_what_each_model_gives_out(hardened):
    brief = stored_brief(hardened.report.figures)
    old = hardened.report.figures["recitation"]["before"]
    assert_fit_for_an_officer(brief)
    sheet = whole_sheet(brief)
    assert "new model repeated 0 of 51 training texts and gave out 0 personal details" in sheet
    assert f"old model repeated {old['members']} of 51 training texts" in sheet
    assert f"blanked out in {ADDRESSES + 1} of the training texts and 3 duplicates" in sheet
    assert "weak attacks" in brief.caution and "Do not sign off" in brief.first_step
    weights = (hardened.report.model / "adapter_model.safetensors").read_bytes()
    assert next(iter(brief.identity.values())) == hashlib.sha256(weights).hexdigest()


def test_the_officer_reads_first_that_personal_details_still_come_out(hardened):
    result = hardened.result
    unmended = replace(result, after=replace(result.before, name="after"))
    unchanged = replace(result, after=None, choice=None, model_file=None)
    for each in (unmended, unchanged):
        brief = brief_of(each, account_of(each), hardened.out)
        assert_fit_for_an_officer(brief)
        items = result.before.recitation.unexplained_items
        assert f"gave out {items} personal details" in brief.how_bad
        assert brief.tone == "grave" and "personal details" in brief.who
        assert brief.first_step.startswith(("Hold the release", "Do not sign off"))
        assert "picked out" in whole_sheet(brief)


def test_the_officer_is_told_what_recitation_was_not_tested(hardened):
    after = hardened.result.after
    figures = after.document["recitation"]
    cases = {
        "repeats its training texts was not tested": figures | {"tested": False, "detected": None},
        "could not be tested": figures | {"items": figures["items"] | {"not_tested": 2}},
    }
    for words, recitation in cases.items():
        document = after.document | {"recitation": recitation}
        changed = replace(after, document=document, figures=Figures.checked(document, after.folder))
        result = replace(hardened.result, after=changed)
        brief = brief_of(result, account_of(result), hardened.out)
        assert_fit_for_an_officer(brief)
        assert words in whole_sheet(brief) and "may leak far more" in first_screen(brief)


@pytest.mark.parametrize("page", ["index.html", "before/index.html"])
def test_its_pages_fit_a_phone_a_desktop_and_paper(hardened, browser, page):
    assert faults_of(browser, hardened.out / page) == []


def test_the_cleaned_file_is_private_and_the_page_only_counts(hardened):
    out = hardened.out
    masked = [ADDRESS.sub("[EMAIL]", json.dumps({"messages": each})) for each in hardened.members]
    assert (out / "cleaned-members.jsonl").read_text().splitlines() == masked
    assert stat.S_IMODE((out / "cleaned-members.jsonl").stat().st_mode) == 0o600
    cleaning = hardened.report.figures["cleaning"]
    assert cleaning["removed"] == {"exact": 1, "near": 1, "answers": 1}
    assert cleaning["masked_items"] == {"email": ADDRESSES + 1}
    shared = [out / "index.html", out / "report.json", out / "options.csv", *out.glob("model/*")]
    for file in shared:
        assert not re.search(rb"\d@example\.org|" + SECRET.encode(), file.read_bytes())


def test_plain_peft_loads_it_and_gives_the_reported_loss(hardened, chat):
    folder = hardened.report.model
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    base = transformers.AutoModelForCausalLM.from_pretrained(chat / "base")
    model = peft.PeftModel.from_pretrained(base, folder)
    others = conversations(48, 2, ADDRESSES)
    shuffled = [row - 51 for row in rng_for(0, "audit", "order").permutation(99) if row >= 51]
    losses = []
    for messages in (others[row] for row in shuffled[16:]):  # the first third chose the epochs
        text = tokenizer.apply_chat_template(messages, tokenize=False)
        tokens = tokenizer(text, return_offsets_mapping=True)
        ids = torch.tensor([tokens["input_ids"]])
        with torch.no_grad():
            scores = model(input_ids=ids).logits[0].log_softmax(-1)
        answer_start = text.index("assistant\n") + len("assistant\n")
        item_start, item_end = found.span() if (found := ADDRESS.search(text)) else (0, 0)
        for place, (start, end) in enumerate(tokens["offset_mapping"]):
            if start >= answer_start and (end <= item_start or start >= item_end):
                losses.append(-scores[place - 1, ids[0, place]].item())
    measure = hardened.report.figures["measures"]["held-out loss"]
    assert measure["after"] == pytest.approx(sum(losses) / len(losses), abs=1e-4)
    assert measure["after"] < measure["before"] and measure["base"] < measure["before"]


def test_the_script_gives_the_same_adapter(hardened, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["retrain.py", "--out", str(tmp_path / "again")])
    runpy.run_path(str(hardened.report.script), run_name="__main__")
    first, second = (
        load_file(folder / "adapter_model.safetensors")
        for folder in (hardened.report.model, tmp_path / "again")
    )
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_the_second_audit_attacks_with_the_members_as_written_and_as_masked(hardened):
    after = json.loads((hardened.out / "after/report.json").read_text())
    assert after["members"] == 51
    names = {run["name"] for run in after["runs"]}
    assert names == {"base-ratio", "reply-text", "base-ratio-masked", "reply-text-masked"}


def test_a_model_that_knows_the_masked_records_by_heart_does_not_look_safe(chat, tmp_path):
    def with_addresses(seed):
        chats = conversations(16, seed)
        for number, (question, answer) in enumerate(chats):
            question["content"] += f" From ask{seed}{number}@example.org"
            answer["content"] = f"To reply{seed}{number}@example.org {answer['content']}"
        return write_chats(tmp_path / f"{seed}.jsonl", chats)

    given = {"members": with_addresses(1), "non_members": with_addresses(2), "pairs": 0}
    settings = {"epochs": 70, "learning_rate": 0.005, "trained_on": "answers", "duplicates": "near"}
    form = shutil.copytree(chat / "tuned", tmp_path / "form")
    HardenedAdapter(form, settings).retrain(given["members"], tmp_path / "masked")
    with one_process():
        figures = leakgauge.audit(
            tmp_path / "masked", **given, methods=["reply-text"], out=tmp_path / "out"
        ).figures
    aucs = {run["name"]: run["leakage"]["auc"]["value"] for run in figures["runs"]}
    assert aucs["reply-text-masked"] > max(0.85, aucs["reply-text"])
    assert figures["severity"] == "high"
    assert figures["recitation"]["members"] >= 12 and figures["recitation"]["non_members"] == 0


def test_a_later_audit_trains_its_references_alike(hardened, tmp_path):
    given = hardened.given | {"out": tmp_path / "out", "pairs": 2, "dry_run": True}
    plan = leakgauge.audit(hardened.report.model, **given).text
    assert "on cleaned records" in plan and "lira-masked" in plan


def test_the_note_doubts_an_audit_without_its_patterns_and_knows_its_weights(hardened, chat):
    model = hardened.report.model
    note = TuningNote.of(model)
    assert note.settings(()).model_dump(exclude={"patterns"}) == hardened.report.settings
    assert note.remarks(model, (SECRET,)) == []
    assert [remark.is_doubt for remark in note.remarks(model, ())] == [True]
    assert note.describes(model) and not note.describes(chat / "tuned")


def test_a_dry_run_says_what_it_assumes_and_writes_nothing(chat, tmp_path):
    files = {"members": chat / "members.jsonl", "non_members": chat / "others.jsonl"}
    text = leakgauge.harden(chat / "tuned", **files, out=tmp_path / "out", dry_run=True).text
    assert "Each audit tunes 16 references" in text
    assert "epochs are not known" in text and "0.0003 is assumed" in text
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("base", {}, "unless it is a LoRA adapter"),
        ("tuned", {"epsilon": 3}, "takes no --epsilon"),
        ("tuned", {"max_accuracy_drop": "1%"}, "only limit is on its held-out loss"),
        ("tuned", {"non_members": None}, "needs --non-members"),
    ],
)
def test_what_it_has_no_remedy_for_is_refused(chat, tmp_path, model, arguments, message):
    given = {"members": chat / "members.jsonl", "non_members": chat / "others.jsonl", "pairs": 0}
    with pytest.raises(LeakgaugeError, match=message):
        leakgauge.harden(chat / model, **given | arguments, out=tmp_path / "out")


TURNS = conversations(1)[0]


@pytest.mark.parametrize(
    "record",
    [
        {"text": "A plain text."},
        {"prompt": "Two and two? ", "completion": "Four."},
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        {"messages": TURNS, "tools": [{"type": "function", "function": {"name": "add"}}]},
    ],
)
def test_a_cleaned_record_has_the_form_that_it_came_in(tmp_path, record):
    (file := tmp_path / "members.jsonl").write_text(json.dumps(record) + "\n")
    (cell,) = load_members(file, TableOptions(), UNLABELLED_TEXTS).texts
    assert json.loads(json.dumps(training_record(cell, "text"))) == record
