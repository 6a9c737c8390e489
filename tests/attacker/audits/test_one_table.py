"""--data and --split: one table, with a column that says which rows were trained on."""

import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from audited import Audited
from chat_models import conversations
from leakgauge import LeakgaugeError
from leakgauge.audits.options import DataChoice
from leakgauge.audits.read.loading import load_chosen, load_members
from leakgauge_models.data import TableOptions, TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from one_process import one_process
from owners import noisy_table, patients

PLAIN = TableSchema()
SAVERS = {
    ".csv": lambda table, path: table.to_csv(path, index=False),
    ".csv.gz": lambda table, path: table.to_csv(path, index=False),
    ".tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    ".jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    ".json": lambda table, path: table.to_json(path, orient="records"),
    ".parquet": lambda table, path: table.to_parquet(path, index=False),
    ".feather": lambda table, path: table.reset_index(drop=True).to_feather(path),
    ".xlsx": lambda table, path: table.to_excel(path, index=False),
}


def in_turn(table, *values):
    """Gives the rows these values in turn, in a first column called split."""
    table = table.copy()
    table.insert(0, "split", [values[row % len(values)] for row in range(len(table))])
    return table


def two_tables(table):
    sides = {"members": "train", "non_members": "test"}
    return {role: table[table["split"] == v].drop(columns="split") for role, v in sides.items()}


def saved(table, path, suffix=".csv"):
    SAVERS[suffix](table, file := path.with_name(path.name + suffix))
    return file


def read(
    data=None, split=None, *, members=None, non_members=None, schema=PLAIN, by=None, **options
):
    choice = DataChoice(
        members=members,
        non_members=non_members,
        data=data,
        split=split,
        auxiliary=None,
        table=TableOptions(**options),
    )
    return load_chosen(choice, schema, by, seed=0)


def rows_of(records):
    """The members' rows and the non-members', in the one table."""
    rows = records.own_ids.astype(int)
    return sorted(rows[records.member]), sorted(rows[~records.member])


def assert_same(one, two):
    assert one.candidates.fingerprint == two.candidates.fingerprint
    assert one.candidates.column_types == two.candidates.column_types
    assert one.member.tolist() == two.member.tolist()


@pytest.mark.parametrize("suffix", [*SAVERS, None])
def test_each_format_gives_the_records_of_two_files(suffix, tmp_path):
    table = in_turn(patients()[:90], "train", "test", "val", "train")
    tables = two_tables(table)
    if suffix:
        table = saved(table, tmp_path / "all", suffix)
        tables = {role: saved(part, tmp_path / role, suffix) for role, part in tables.items()}
    options = {"label": "outcome", "id": "patient", "by": "sex"}
    one, two = read(table, "split", **options), read(**tables, **options)
    assert_same(one, two)
    assert one.by.tolist() == two.by.tolist()
    assert "split" not in one.candidates.columns and one.member.sum() == 45


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("column", ["text", "messages"])
def test_texts_and_conversations_give_the_records_of_two_files(column, suffix, tmp_path):
    chats = conversations(36, 1)
    cells = chats if column == "messages" else [answer["content"] for _, answer in chats]
    table = in_turn(pd.DataFrame({"id": range(100, 136), column: cells}), "test", "dev", "train")
    files = {role: saved(t, tmp_path / role, suffix) for role, t in two_tables(table).items()}
    file = saved(table, tmp_path / "all", suffix)
    assert_same(
        read(file, "split", schema=UNLABELLED_TEXTS), read(**files, schema=UNLABELLED_TEXTS)
    )
    alone = load_members(files["members"], TableOptions(), UNLABELLED_TEXTS)
    among_others = load_members(file, TableOptions(), UNLABELLED_TEXTS, split="split")
    assert among_others.fingerprint == alone.fingerprint


def test_either_side_settles_a_column_for_both(tmp_path):
    table = in_turn(noisy_table(40), "train", "test")
    table["code"] = ["1", "2"] * 19 + ["1", "X"]
    table["dose"] = ["1,250", "1,5"] * 20  # alone, the members' would be thousands
    table["visits"] = ["3"] * 39 + [""]
    records = read(saved(table, tmp_path / "all"), "split")
    members = records.candidates.take(records.member)
    assert members.x[0, -3:].tolist() == ["1", 1.25, 3.0]
    assert members.column_types["visits"].dtype == "float64"


@pytest.mark.parametrize(
    "values",
    [
        ("Training", "TEST", "Valid"),
        (" train ", "hold-out", "val"),
        ("TRAIN", "Held out", "VALIDATE"),
        ("train_set", "Testing data", "dev\u00a0"),
    ],
)
def test_the_usual_words_are_understood(values):
    records = read(in_turn(noisy_table(30), *values), "Split")
    assert rows_of(records) == ([*range(0, 30, 3)], [*range(1, 30, 3)])
    assert "left out 10 validation rows" in records.split_notes[0]


@pytest.mark.parametrize(
    ("values", "named", "fix", "stated"),
    [
        ((1, 0), "'1' (20 rows), '0' (20 rows)", "1=MEANING,0=MEANING", "1=train, 0=test"),
        ((False, True), "'false' (20", "false=MEANING,true=MEANING", "False=train,True=test"),
        (("train", "eval"), "'eval' (20 rows)", "eval=MEANING", "Eval = holdout"),
        (("train", None), "a blank cell (20 rows)", "blank=MEANING", "blank=test"),
        ((2.0, np.nan), "a blank cell", "2=MEANING,blank=MEANING", "2=train,blank=test"),
        (("development", "test"), "'development'", "development=MEANING", "development=train"),
        ((1, 0, 2, 0), "'2' (10 rows)", "1=MEANING,0=MEANING,2=MEANING", "1,2=train,0=test"),
    ],
)
def test_an_unclear_value_is_refused_until_its_meaning_is_stated(values, named, fix, stated):
    table = in_turn(noisy_table(40), *values)
    with pytest.raises(LeakgaugeError) as refusal:
        read(table, "split")
    assert named in str(refusal.value) and f'--split "split:{fix}"' in str(refusal.value)
    assert rows_of(read(table, f"split:{stated}")) == ([*range(0, 40, 2)], [*range(1, 40, 2)])


@pytest.mark.parametrize(
    ("values", "split", "message"),
    [
        (("train", "test", "holdout"), "split", "one of these may have been used for tuning"),
        (("train", "test", "val"), "split:validation=train", "'validation', which no row has"),
        (("dev", "val"), "split", "marks no record as one that the model was trained on"),
        ((1, 0), "split:train=1,test=0", "'1' is no meaning"),
        ((1, 0), "split:1=train,0", "gives '0' no meaning"),
        ((1, 0), "split:1=train,true=test", "gives '1' two meanings"),
        ((1, 0), "split=1", "states meanings as COLUMN:VALUE=MEANING"),
        (range(60), "split", "has 60 different values"),
        (("train",) * 11 + ("test",), "split", r"\(test rows\) has 5 records"),
        (("train", "test"), "fold", "has no column 'fold'"),
    ],
)
def test_a_split_that_cannot_be_right_is_refused(values, split, message):
    with pytest.raises(LeakgaugeError, match=message):
        read(in_turn(noisy_table(60), *values), split)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"by": "Split"}, "--split and --by"),
        ({"person": "split"}, "--split and --person"),
        ({"schema": TableSchema(columns=("x0", "split"))}, "takes the column 'split' as an input"),
    ],
)
def test_the_split_column_has_no_other_use(more, message):
    with pytest.raises(LeakgaugeError, match=message):
        read(in_turn(noisy_table(40), "train", "test"), "split", **more)


@pytest.mark.parametrize("command", [leakgauge.audit, leakgauge.harden])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "with --members, or one table"),
        ({"non_members": "b.csv"}, "with --members, or one table"),
        ({"data": "all.csv"}, "--data needs --split"),
        ({"members": "a.csv", "split": "split"}, "--split names a column of --data"),
        ({"data": "all.csv", "split": "split", "non_members": "b.csv"}, "not both"),
    ],
)
def test_the_records_are_given_in_one_way(command, given, message, tmp_path):
    with pytest.raises(LeakgaugeError, match=message):
        command("model.skops", **given, out=tmp_path / "out")


def test_validation_rows_stand_in_for_missing_test_rows_only_as_the_owner_says():
    table = in_turn(noisy_table(120), "train", "val")
    with pytest.raises(LeakgaugeError, match="60 validation rows and no test rows"):
        read(table, "split")

    as_test = read(table, "split:val=test")
    assert rows_of(as_test) == ([*range(0, 120, 2)], [*range(1, 120, 2)])
    assert "understates its leakage" in as_test.split_notes[0]
    for meaning, members in (("skip", range(0, 120, 2)), ("train", range(120))):
        records = read(table, f"split:val={meaning}")
        assert sorted(records.own_ids.astype(int)) == [*members]
        assert records.deployed_member.all() and "recipe" in records.split_notes[-1]


def test_a_model_that_was_refitted_has_its_validation_rows_as_members():
    records = read(in_turn(noisy_table(30), "val", "train", "test"), "split:val=train")
    assert rows_of(records)[1] == [*range(2, 30, 3)] and records.member.sum() == 20
    assert records.split_notes[0].startswith("The members include 10 validation rows")


def test_a_person_whom_tuning_has_seen_is_no_non_member():
    table = in_turn(noisy_table(60), "train", "test", "val")
    table["who"] = [f"p{row}" for row in range(60)]
    table.loc[2, "who"] = "P1"  # in test and validation
    table.loc[[4, 5], "who"] = "p3"  # in all three
    table.loc[8, "who"] = None
    records = read(table, "split", person="who")
    assert rows_of(records) == ([*range(0, 60, 3)], [*range(7, 60, 3)])
    assert records.persons_in_both == 1
    assert "left out 1 test row of persons who also have validation" in records.split_notes[1]


def test_rows_that_are_no_records_need_no_split(tmp_path):
    table = in_turn(noisy_table(40), "train", "test").astype(object)
    table.loc[1, "label"] = None
    table.loc[2, ["split", "label"]] = None
    table.loc[40] = ["Total", *range(7)]
    records = read(saved(table, tmp_path / "all"), "split")
    assert rows_of(records) == ([0, *range(4, 40, 2)], [*range(3, 40, 2)])
    assert [side.unlabelled for side in records.other_rows] == [0, 1]
    assert "left out 2 rows" in records.split_notes[0]


def test_ids_that_only_number_each_side_give_way_to_the_rows_of_the_table():
    table = in_turn(noisy_table(40), "train", "test").assign(id=np.arange(40) // 2)
    records = read(table, "split")
    assert rows_of(records) == ([*range(0, 40, 2)], [*range(1, 40, 2)])
    assert "id" not in records.candidates.columns


def test_a_record_in_both_validation_and_test_is_refused():
    table = in_turn(noisy_table(60), "train", "test", "val").assign(case=[*range(59), 1])
    with pytest.raises(LeakgaugeError, match="row 60: the id '1' is repeated from row 2"):
        read(table, "split", id="case")


def test_a_person_is_one_though_a_spreadsheet_took_the_zeros_from_one_file():
    table = noisy_table(40)
    members = table[:20].assign(who=[f"{row:03}" for row in range(20)])
    others = table[20:].assign(who=range(19, 39))
    records = read(members=members, non_members=others, person="who")
    assert records.persons_in_both == 1
    assert sorted(records.own_persons[records.member]) == members["who"].tolist()
    as_numbers = read(members=members.assign(who=range(20)), non_members=others, person="who")
    assert_same(records, as_numbers)

    members.loc[0, "who"] = "7"
    with pytest.raises(LeakgaugeError, match="'7', '007' are the same number"):
        read(members=members, non_members=others, person="who")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A forest and its table. It names no columns, so the split column would be an input."""
    folder = tmp_path_factory.mktemp("clinic")
    table = in_turn(noisy_table(300), "train", "test", "validation", "train", "test")
    train = table[table["split"] == "train"]
    model = RandomForestClassifier(8, random_state=0)
    model.fit(train.filter(like="x").to_numpy(), train["label"])
    skops.io.dump(model, folder / "model.skops")
    table["who"] = [f"{row:05}" for row in range(300)]
    table["area"] = ["01", "02", "10"] * 100
    saved(table, folder / "all")
    return folder, table


def audited(folder, name, **records):
    with one_process():
        options = {"person": "who", "by": "area", "pairs": 2, "methods": ["loss", "rmia"]}
        report = leakgauge.audit(folder / "model.skops", **records, **options, out=folder / name)
    return Audited(report)


@pytest.fixture(scope="module")
def of_one_table(clinic):
    folder, _ = clinic
    return audited(folder, "one", data=folder / "all.csv", split="split")


def test_the_audit_is_that_of_two_files(clinic, of_one_table):
    folder, table = clinic
    tables = two_tables(table.assign(id=table.index))
    of_two = audited(folder, "two", **{role: saved(t, folder / role) for role, t in tables.items()})
    pd.testing.assert_frame_equal(of_one_table.risk, of_two.risk)
    for key in ("severity", "finding", "auc", "accuracy", "groups", "upper_bound", "doubts"):
        assert of_one_table.figures[key] == of_two.figures[key]
    assert of_two.figures["leakage_detected"]


def test_each_reader_is_told_of_the_validation_rows(of_one_table):
    figures = of_one_table.figures
    for text in (of_one_table.page, of_one_table.terminal, json.dumps(figures["checks"])):
        assert "left out 60 validation rows" in text
    assert "Another 60, which served to tune the model" in figures["brief"]["not_tested"]
    assert (figures["members"], figures["non_members"], figures["doubts"]) == (120, 120, [])
    assert figures["provenance"]["split column"] == "split"


def test_risk_csv_leads_back_to_the_row_with_its_codes_as_written(clinic, of_one_table):
    folder, table = clinic
    risk = pd.read_csv(folder / "one/risk.csv", dtype={"person": str, "by": str})
    rows = table.iloc[risk["id"]]
    assert risk["person"].tolist() == rows["who"].tolist()
    assert risk["by"].tolist() == rows["area"].tolist()
    assert risk["member"].tolist() == (rows["split"] == "train").tolist()
    (match,) = leakgauge.lookup(folder / "one", "00003").matches[:1]
    assert (match.kind, match.id, match.member) == ("person", "00003", True)


def test_a_table_with_no_test_rows_has_its_recipe_audited(clinic):
    folder, table = clinic
    result = audited(folder, "recipe", data=table[table["split"] == "train"], split="split")
    assert result.report.is_of_recipe and "The table has no test rows" in result.page
    assert "non-members" not in result.figures["provenance"]
