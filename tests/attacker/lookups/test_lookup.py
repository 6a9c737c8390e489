"""`lookup`, on real audits, on stored ones, and on copies that were changed by hand."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge import LeakgaugeError
from one_process import one_process
from owners import fit_first_half, halves, noisy_table
from simulations import visits

RELEASED = Path(__file__).parents[2] / "released"
QUICK = {"pairs": 2, "methods": ["rmia"], "fpr": "5%"}
ODD_IDS = ["007", "17", "Ab 12", "=1+1", "-5", "a\x1b[2J\nb", "1234567", "x9", "X9", "Zoë"]
REASSURING = re.compile(r"\b(safe|secure|protected|anonymous|no risk|not at risk|[ (]0%)", re.I)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    table = noisy_table(400)
    forest = fit_first_half(RandomForestClassifier(10, random_state=0), table)
    table["id"] = [*ODD_IDS, *(f"r{row}" for row in range(len(ODD_IDS), len(table)))]
    with one_process():
        return leakgauge.audit(forest, out=tmp_path_factory.mktemp("a"), **halves(table), **QUICK)


@pytest.fixture
def copy(audit, tmp_path):
    for name in ("report.json", "risk.csv", "membership.csv"):
        shutil.copy(audit.page.with_name(name), tmp_path)
    return tmp_path


def rows_of(folder):
    return pd.read_csv(folder / "risk.csv", dtype={"id": str, "person": str})


def said(result):
    """The text on one line. Whatever the case, it must not reassure."""
    text = " ".join(result.text.split())
    assert not REASSURING.search(text) and "cannot clear anyone" in text
    return text


def change_report(folder, **changes):
    path = folder / "report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def first_id(folder, query):
    return rows_of(folder).query(f"id.str.startswith('r') and {query}")["id"].iloc[0]


def test_every_answer_has_its_rows_figures_and_none_reassures(audit):
    rows = rows_of(audit.page.parent).query("id.str.startswith('r')")
    result = leakgauge.lookup(audit, rows["id"])
    said(result)
    for match, row in zip(result.matches, rows.itertuples(), strict=True):
        assert (match.id, match.member, match.flagged) == (row.id, row.member, row.flagged)
        assert (match.risk, match.risk_if_removed) == (row.risk, row.risk_if_removed)
        assert match.identified == bool(row.member and (row.flagged or row.flagged_in_group))


@pytest.mark.parametrize(
    ("query", "phrases"),
    [
        ("member == 1 and flagged == 1", ["Identified? Yes.", "present model or its copies"]),
        ("member == 1 and flagged + flagged_in_group == 0", ["Not by this audit", "more exposed"]),
        ("member == 0 and flagged == 1", ["Wrongly flagged", "were trained on the record"]),
        ("member == 0 and flagged + flagged_in_group == 0", ["under another id"]),
    ],
)
def test_each_outcome_is_put_in_words(copy, query, phrases):
    text = said(leakgauge.lookup(copy, first_id(copy, query)))
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize(
    ("cells", "identified", "phrase"),
    [
        ({"flagged_in_group": 1}, True, "real exposure is higher"),
        ({"score": np.nan}, None, "Not tested"),
        ({"risk": 0.001, "risk_if_removed": 0.001}, False, "under 1%"),
        ({"risk": np.nan, "risk_if_removed": np.nan}, False, "How exposed? Not known"),
    ],
)
def test_a_member_who_was_not_flagged_is_not_cleared(copy, cells, identified, phrase):
    name, rows = first_id(copy, "member == 1 and flagged + flagged_in_group == 0"), rows_of(copy)
    rows.loc[rows["id"] == name, list(cells)] = list(cells.values())
    rows.to_csv(copy / "risk.csv", index=False)
    result = leakgauge.lookup(copy, name)
    assert result.matches[0].identified is identified and phrase in said(result)


@pytest.mark.parametrize(
    ("changes", "identified", "phrase"),
    [
        ({"weaknesses": ["Too few\x1b[2J."]}, False, r"may be higher than it shows. Too few\x1b"),
        ({"confounded": True}, False, "confounded"),
        ({"severity": "inconclusive", "doubts": ["Misread."]}, None, "hidden. Misread."),
        ({"policy": "labels only"}, False, "labels only"),
    ],
)
def test_an_audits_faults_come_before_its_answers(copy, changes, identified, phrase):
    change_report(copy, **changes)
    result = leakgauge.lookup(
        copy, first_id(copy, "member == 1 and flagged_in_group + flagged < 1")
    )
    assert result.matches[0].identified is identified
    assert phrase in said(result).partition("Identified?")[0] and phrase in " ".join(result.caveats)


def test_an_attacker_who_knew_part_of_the_training_set_is_named(audit, copy):
    change_report(copy, finding=audit.figures["finding"] | {"knows_part_of_training_set": True})
    assert "already knows a part" in said(leakgauge.lookup(copy, "r20"))
    assert "already knows a part" not in said(leakgauge.lookup(audit, "r20"))


def test_an_unknown_id_is_not_said_to_be_a_non_member(audit):
    result = leakgauge.lookup(audit, ["nobody", "r20"])
    assert result.unknown == ["nobody"] and [match.id for match in result.matches] == ["r20"]
    assert "may still have been trained on it" in said(result)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, ["007"]) for typed in ("007", "7", 7, "0007")),
        *((typed, ["17"]) for typed in ("17.0", 17.0, np.int64(17), " 17 ", "17,00")),
        *((typed, ["Ab 12"]) for typed in ("ab12", "AB  12")),
        *((typed, ["=1+1"]) for typed in ("=1+1", "'=1+1")),
        (-5, ["-5"]),
        ("1,234,567", ["1234567"]),
        ("Zoe\u0308", ["Zoë"]),
        ("x9", ["x9"]),
        ("x 9", ["X9", "x9"]),
        ("17.5", []),
        ("17,000", []),
        ("5", []),
    ],
)
def test_ids_are_found_as_people_type_them(audit, typed, meant):
    assert [match.id for match in leakgauge.lookup(audit, typed).matches] == meant


def test_an_id_cannot_steer_the_terminal(audit):
    result = leakgauge.lookup(audit, ["a\x1b[2J\nb", "\x1b[31m\u202e"])
    assert len(result.matches) == 1 and r"'a\x1b[2J\nb'" in result.text
    assert result.text.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["", "index.html", "report.json", "risk.csv"])
def test_a_report_is_named_by_its_folder_or_a_file(audit, name):
    assert leakgauge.lookup(audit.page.parent / name, "r20") == leakgauge.lookup(audit, "r20")


def test_a_shared_report_is_refused(copy):
    (copy / "risk.csv").unlink()
    with pytest.raises(LeakgaugeError, match="describe no record"):
        leakgauge.lookup(copy, "r20")
    with pytest.raises(LeakgaugeError, match="No finished audit"):
        leakgauge.lookup(copy / "elsewhere", "r20")


def test_a_file_that_a_spreadsheet_saved_gives_the_same_answers(audit, copy):
    rows = rows_of(copy).sort_values("id").replace({"id": {"007": "7", "'-5": "-5"}})
    rows["risk"] = [f"{risk:.1%}".replace(".", ",") for risk in rows["risk"]]
    rows["member"] = rows["member"].map({1: "TRUE", 0: "FALSE"})
    rows.to_csv(copy / "risk.csv", sep=";", decimal=",", index=False, encoding="windows-1252")
    with pytest.raises(LeakgaugeError, match="--encoding"):
        leakgauge.lookup(copy, ODD_IDS)
    saved = leakgauge.lookup(copy, ODD_IDS, encoding="windows-1252")
    for match, true in zip(saved.matches, leakgauge.lookup(audit, ODD_IDS).matches, strict=True):
        assert vars(match) == pytest.approx(vars(true))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "199 members, and the report beside it 200"),
        (lambda rows: rows.assign(flagged=0), "0 flagged members"),
        (lambda rows: rows.replace({"id": {"1234567": "1.23E+06"}}), "1.23E"),
        (lambda rows: rows.replace({"id": {"X9": "x9"}}), "lost the ids 'X9'"),
        (lambda rows: rows.assign(risk=rows["risk"].round()), "has been rounded"),
        (lambda rows: rows.drop(columns="flagged_in_group"), "no column 'flagged_in_group'"),
    ],
)
def test_a_file_that_has_lost_something_is_refused(copy, change, message):
    change(rows_of(copy)).to_csv(copy / "risk.csv", index=False)
    with pytest.raises(LeakgaugeError, match=message):
        leakgauge.lookup(copy, "r20")


@pytest.mark.usefixtures("in_process")
def test_an_id_that_is_a_persons_and_a_row_number_gets_every_answer(tmp_path):
    table = visits(np.random.default_rng(0), 120, 3)
    table["patient"] = pd.factorize(table["patient"])[0]
    forest = RandomForestClassifier(10, random_state=0)
    fit_first_half(forest, table.drop(columns="patient"))
    leakgauge.audit(forest, person="patient", out=tmp_path, **halves(table), **QUICK)
    result = leakgauge.lookup(tmp_path, 7)
    found = [(match.kind, match.person, match.member, match.records) for match in result.matches]
    assert found == [("person", "7", True, 3), ("record", "2", True, 3), ("record", "62", False, 3)]
    assert "3 meanings" in said(result) and "its row in the non-members' file" in said(result)
    assert set(rows_of(tmp_path).query("person == '7'")["risk"]) == {result.matches[0].risk}
    assert [match.person for match in leakgauge.lookup(tmp_path, "non-members/7").matches] == ["62"]


@pytest.mark.usefixtures("in_process")
def test_in_an_audit_of_the_recipe_every_record_is_a_member(tmp_path):
    table = noisy_table(400)
    forest = RandomForestClassifier(10, random_state=0)
    forest.fit(table.drop(columns="label"), table["label"])
    leakgauge.audit(forest, members=table, out=tmp_path, **QUICK | {"pairs": 4})
    rows = rows_of(tmp_path)
    result = leakgauge.lookup(tmp_path, rows["id"])
    assert all(match.member and match.identified is not False for match in result.matches)
    assert [match.held_out for match in result.matches] == (rows["member"] == 0).tolist()
    text = said(leakgauge.lookup(tmp_path, rows.query("member == 0")["id"]))
    assert "The deployed model was trained on the record" in text and "The risk is" in text
    assert "Wrongly flagged" not in text and "was not trained" not in text


@pytest.mark.parametrize(
    ("folder", "name"), [("format-1/audit", "P065"), ("format-1-further/audit", "members/28")]
)
def test_an_earlier_releases_audit_says_what_is_not_known(folder, name):
    result = leakgauge.lookup(RELEASED / folder, name)
    (match,) = result.matches
    assert (match.identified, match.risk, match.risk_if_removed) == (True, None, None)
    assert "as in earlier releases" in said(result)


def test_a_folder_of_harden_answers_for_both_models():
    result = leakgauge.lookup(RELEASED / "format-1-further/harden/index.html", "members/28")
    found = [(match.model, match.identified) for match in result.matches]
    assert found == [("before", True), ("after", False)]


def test_the_command_writes_nothing_and_loads_no_large_library(copy):
    before = sorted(copy.iterdir())
    arguments = ["-X", "importtime", "-m", "leakgauge", "lookup", copy, "--", "-5", "nobody"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=copy)
    assert done.returncode == 1 and "Record '-5'" in done.stdout and "'nobody'" in done.stdout
    assert not re.search(r"\| +(torch|pandas|scipy|sklearn|grpc)$", done.stderr, re.MULTILINE)
    assert sorted(copy.iterdir()) == before
