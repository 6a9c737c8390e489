"""The page says what the evidence does, and no more."""

import re
from contextlib import suppress
from itertools import chain, combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import leakgauge
from helpers import strict_json
from leakgauge import Inconclusive, LeakgaugeError
from leakgauge.audits.judge import groups
from leakgauge.audits.read.loading import load_records
from leakgauge_models.data import TableOptions, TableSchema
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}
TABLE = noisy_table()
TREE = fit_first_half(DecisionTreeClassifier(random_state=0), TABLE)


def first_page(folder):
    return " ".join(strict_json(folder / "report.json")["headline"])


def test_a_calibrated_frozen_forest_fails_the_gate_as_its_forest_does(tmp_path):
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator
    table = noisy_table(noise=2)
    forest = fit_first_half(RandomForestClassifier(20, random_state=0), table)
    model = fit_first_half(CalibratedClassifierCV(frozen(forest)), table)
    settings = {"pairs": 4, "methods": ["lira"], "fail_above": "5%", "fpr": "5%"}
    made = leakgauge.audit(model, out=tmp_path, **halves(table), **settings)
    assert made.figures["auc"]["value"] > 0.8
    assert "of members were identified" in made.figures["gate_failures"][0]


def test_references_that_all_answer_alike_are_an_error(tmp_path):
    (tmp_path / "lazy.py").write_text("def fit(x, y):\n    return lambda t: t['x0'].to_numpy()\n")
    with pytest.raises(LeakgaugeError, match="all give the same answers"):
        leakgauge.audit(
            TREE, trainer=f"{tmp_path}/lazy.py:fit", out=tmp_path / "out", **halves(TABLE), **QUICK
        )


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(8)], ids=["dropout", "batch-norm"])
def test_a_model_that_was_exported_in_training_mode_is_called_out(tmp_path, layer):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(6, 8), layer, nn.Linear(8, 2)), TABLE.to_numpy("f4")[:, :-1]
    rows = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(net, (torch.tensor(x),), dynamic_shapes=rows)
    torch.export.save(program, tmp_path / "m.pt2")
    table = TABLE.assign(label=net.eval()(torch.tensor(x)).argmax(1).numpy())
    settings = {"epochs": 2, "fail_above_auc": 0.6, **halves(table), **QUICK}
    with pytest.raises(LeakgaugeError, match="inconclusive"):
        leakgauge.audit(tmp_path / "m.pt2", out=tmp_path / "out", **settings)
    assert "answers one query in two ways" in (said := first_page(tmp_path / "out"))
    assert "no detectable leakage" not in said


def drifted(table):
    """The non-members' first column has moved against their labels."""
    later = table.copy()
    later.loc[300:, "x0"] -= 2 * later["label"][300:] - 1
    return later


@pytest.mark.parametrize("settings", [QUICK, {"pairs": 0}])
def test_drift_alone_is_no_leakage(tmp_path, settings):
    model = fit_first_half(LogisticRegression(), later := drifted(TABLE))
    with pytest.raises(LeakgaugeError, match=r"inconclusive.*confounded"):
        leakgauge.audit(model, out=tmp_path, fail_above="99%", **halves(later), **settings)
    figures = strict_json(tmp_path / "report.json")
    assert figures["confounded"] and figures["auc"]["value"] > 0.7
    assert abs(figures["auc"]["gain"]["value"]) < 0.03
    assert not figures["leakage_detected"] and not figures["finding"]["beats_chance"]
    assert figures["epsilon"] is None
    assert figures["gate_failures"] and "model leaks" not in (tmp_path / "index.html").read_text()


def test_under_drift_the_gate_goes_by_the_gain(tmp_path):
    later = TABLE.copy()
    later.loc[300:, "x5"] += 1
    forest = fit_first_half(RandomForestClassifier(20, random_state=0), later)
    made = leakgauge.audit(forest, out=tmp_path, fail_above_auc=0.52, **halves(later), **QUICK)
    auc = made.figures["auc"]
    assert made.figures["confounded"] and made.figures["leakage_detected"]
    assert auc["gain"]["value"] == pytest.approx(auc["value"] - auc["without_the_model"]["value"])
    assert made.figures["gate_failures"] == [
        f"the AUC gains {auc['gain']['value']:.3f} from the model, above 0.02"
    ]


def test_the_aim_holds_where_the_attackers_threshold_is_far_past_it(tmp_path):
    """References that barely learn set a threshold which nearly every record passes."""
    settings = {"like": LogisticRegression(C=1e-3), "pairs": 3, "methods": ["loss"]}
    made = leakgauge.audit(TREE, out=tmp_path / "out", **settings, **halves(TABLE))
    assert made.figures["runs"][-1]["leakage"]["flags"]["fpr"]["value"] > 0.5
    assert made.figures["finding"]["identified"] == 0 and made.figures["attacker_threshold"] is None
    assert "were identified" not in made.figures["headline"][0] and "far past" in made.text
    truth = tmp_path / "out/membership.csv"
    alone = leakgauge.report([tmp_path / "out/runs/loss"], truth=truth, out=tmp_path / "alone")
    assert "far past" in alone.figures["headline"][0]


def test_an_ordinary_model_of_unbalanced_classes_draws_no_warning(tmp_path):
    random = np.random.default_rng(2)
    table = TABLE.assign(label=(random.random(600) < expit(TABLE["x0"] - 2.9)).astype(int))
    model = fit_first_half(LogisticRegression(), table)
    checks = leakgauge.audit(model, out=tmp_path, **halves(table), **QUICK).figures["checks"]
    accuracy = checks["accuracy"]
    assert 0.88 < accuracy["commonest_class"] <= accuracy["members"] < 0.93
    assert checks["warnings"] == [] and "wrong form" not in first_page(tmp_path)


def test_a_model_that_cannot_tell_its_own_members_classes_apart_passes_no_gate(tmp_path):
    def misread(table):
        return expit(table["x5"].to_numpy())

    with pytest.raises(LeakgaugeError, match="may have been misread"):
        leakgauge.audit(misread, out=tmp_path, epochs=2, fail_above="5%", **halves(TABLE), **QUICK)
    assert "inputs may be in the wrong form" in (said := first_page(tmp_path))
    assert "no detectable leakage" not in said


def test_no_line_of_the_page_is_about_one_person(tmp_path):
    sites = np.array(["north", "south", "west"], object)[np.arange(600) % 3]
    table = TABLE.assign(site=np.r_[["island"], sites[1:]])
    made = leakgauge.audit(TREE, by="site", out=tmp_path, **halves(table), **QUICK)
    lines = made.figures["groups"]["column"]
    assert sorted((line["members"], line["non_members"]) for line in lines) == [(100, 100)] * 3
    assert lines[-1]["name"] == "(all smaller groups)" and "island" not in made.page.read_text()


def sums_of(names):
    distinct = sorted(set(names))
    chosen = chain.from_iterable(combinations(distinct, n) for n in range(len(distinct) + 1))
    return [np.isin(names, each) for each in chosen]


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from("wxyz"),
            st.booleans(),
            st.sampled_from([1, 5, 19, 20, 45]),
        ),
        max_size=12,
    )
)
def test_no_difference_of_published_cells_is_about_a_few_records(blocks):
    """Checked by trying every sum of one table's lines against every sum of the other's."""
    blocks += [("a", "w", True, 20), ("a", "w", False, 20)]
    *parts, counts = map(np.array, zip(*blocks, strict=True))
    classes, column, member = (np.repeat(part, counts) for part in parts)
    by_class = groups.pool_small(classes, member)
    by_column = groups.pool_against(groups.pool_small(column, member), by_class, member)
    for first in sums_of(by_class):
        for second in sums_of(by_column):
            for side in (member, ~member):
                assert not 0 < ((first ^ second) & side).sum() < 20


def test_terminal_escapes_in_ids_and_classes_are_shown_as_text(tmp_path):
    table = TABLE.assign(label=np.where(TABLE["label"], "\x1b[2Jyes", "no\x9b\u202e"))
    model = fit_first_half(DecisionTreeClassifier(), table)
    table = table.assign(id=[f"\x1b]0;{n}\x07" for n in range(600)])
    made = leakgauge.audit(model, out=tmp_path, **halves(table), **QUICK)
    written = [*tmp_path.glob("**/*.csv"), made.page, tmp_path / "report.json"]
    for text in (made.text, *(file.read_text() for file in written)):
        assert not re.search("[\x1b\x07\x9b\u202e]", text)
    assert all(r"\x1b[2Jyes" in file.read_text() for file in (made.page, tmp_path / "risk.csv"))


def test_the_first_page_names_the_policy_and_the_monitor_finds_the_label(tmp_path):
    table = TABLE.rename(columns={"label": "outcome"})
    noisy_table(900)[600:].set_axis(table.columns, axis=1).to_csv(tmp_path / "usual.csv")
    (config := tmp_path / "service.toml").write_text(
        "[disclosure]\nlabel_only = true\n[monitor]\nordinary_data = 'usual.csv'\n"
    )
    settings = {"label": "outcome", "config": config, "pairs": 2, "budget": 2000}
    made = leakgauge.audit(TREE, out=tmp_path / "out", **halves(table), **settings)
    assert "The policy that was tested: labels only." in made.figures["headline"]
    assert made.figures["policy"] == "labels only" and made.figures["runs"]


def test_copies_within_a_file_are_counted_once(tmp_path):
    once = halves(TABLE[200:400])
    repeated = {name: part.loc[part.index.repeat(4)] for name, part in once.items()}
    made = leakgauge.audit(TREE, out=tmp_path, **repeated, **QUICK).figures
    assert (made["members"], made["non_members"]) == (100, 100)
    assert made["checks"]["records_left_out"] == 600


def test_rows_that_are_equal_by_chance_all_count():
    table = noisy_table(600, columns=2).round()
    loaded = load_records(*halves(table).values(), TableOptions(), TableSchema(), None, 0)
    assert len(table.drop_duplicates()) < 60 and loaded.without_copies() is loaded


def gate(model, out, **given):
    """The figures of an audit, also where its gate cannot be judged."""
    with suppress(Inconclusive):
        leakgauge.audit(model, out=out, **{**halves(TABLE), **QUICK, **given})
    return strict_json(out / "report.json")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"budget": 20, "non_members": TABLE[450:], "fail_above": "5%"}, "too few records"),
        ({"budget": 100, "fail_above_auc": 0.6}, "only top-ranked records were scored"),
        ({"non_members": TABLE[300:312], "fail_above": "5%"}, "12 non-members are too few"),
    ],
)
def test_a_gate_that_the_audit_could_not_test_is_not_judged(tmp_path, given, said):
    figures = gate(TREE, tmp_path, **given)
    (failure,) = figures["gate_failures"]
    assert failure.startswith("not judged") and said in failure
    assert ("No run scored more than" in first_page(tmp_path)) == ("budget" in given)


def test_a_pass_says_what_it_leaves_open(tmp_path):
    figures = gate(fit_first_half(LogisticRegression(), TABLE), tmp_path, fail_above="2%")
    assert figures["gate_failures"] == [] and figures["upper_bound"]["share"] > 0.02
    assert re.search(r"gate passed\. But up to [\d.]+% is not ruled out", first_page(tmp_path))


def test_columns_that_are_taken_by_position_are_listed_and_a_wrong_order_doubted(tmp_path):
    x, y = TABLE.to_numpy()[:300, :-1], TABLE["label"][:300]
    tree, sited = DecisionTreeClassifier(random_state=0).fit(x, y), TABLE.assign(site=[*"ab"] * 300)
    figures = gate(tree, tmp_path, by="site", **halves(sited))
    assert figures["checks"]["warnings"][0].endswith("'x4', 'x5'.")
    assert [group["name"] for group in figures["groups"]["column"]] == ["a", "b"]
    other = TABLE[["x0", "x5", "x4", "x3", "x2", "x1", "label"]]
    assert gate(tree, tmp_path, fail_above="5%", **halves(other))["gate_failures"]
    assert "may not be the order of training" in first_page(tmp_path)
