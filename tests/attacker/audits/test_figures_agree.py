"""A figure has one value on the page, in the terminal, in report.json and in risk.csv."""

import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from audited import audited
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, rare_class_table
from simulations import visits

QUICK = {"pairs": 2, "methods": ["lira", "rmia", "loss"]}
TABLE = noisy_table(noise=2)


def forest(table):
    inputs = table.drop(columns=["site", "patient"], errors="ignore")
    return fit_first_half(RandomForestClassifier(20, random_state=0), inputs)


def rare_class():
    table = rare_class_table(1400).assign(site=["north", "south"] * 700)
    methods = ["learned", "lira", "rmia", "loss"]
    return forest(table), table, {"by": "site", "methods": methods, "pairs": 3, "fail_above": "1%"}


def top_of_the_ranking():
    table = noisy_table(noise=0.3)
    return forest(table), table, {"methods": ["lira", "loss"], "top": "50%"}


def persons():
    table = visits(np.random.default_rng(0), 300, 3)
    return forest(table), table, {"person": "patient", "fail_above_group": "5%"}


def regression():
    table = TABLE.assign(label=TABLE["x0"] + np.random.default_rng(0).normal(size=600))
    return fit_first_half(RandomForestRegressor(20, random_state=0), table), table, {}


def no_leakage():
    return fit_first_half(LogisticRegression(), TABLE), TABLE, {"fail_above": "2%"}


def auc_alone():
    tree = DecisionTreeClassifier(max_depth=7, random_state=0)
    return fit_first_half(tree, TABLE), TABLE, {"methods": ["loss"], "pairs": 0}


def drift():
    table = TABLE.assign(x5=TABLE["x5"] + 0.7 * (TABLE.index >= 300))
    return forest(table), table, {"fpr": "5%"}


def small_budget():
    return forest(TABLE), TABLE, {"budget": 250, "fpr": "5%"}


CASES = rare_class, top_of_the_ranking, persons, regression, no_leakage, auc_alone, drift


@pytest.fixture(scope="module", params=[*CASES, small_budget], ids=lambda case: case.__name__)
def made(request, tmp_path_factory):
    model, table, given = request.param()
    with one_process():
        return audited(model, tmp_path_factory.mktemp("out"), **halves(table), **QUICK | given)


def rounded(bound, direction, places="0.1"):
    return Decimal(f"{bound:.9f}").quantize(Decimal(places), direction)


def ends(share):
    """A range's ends in percent, rounded outwards."""
    return rounded(100 * share["low"], ROUND_FLOOR), rounded(100 * share["high"], ROUND_CEILING)


def in_a_table(share):
    return "{:.1%} ({}–{})".format(share["value"], *ends(share))


def in_a_sentence(share):
    return "{}% to {}%".format(*ends(share))


def as_auc(auc):
    low, high = (
        rounded(auc[end], direction, "0.001")
        for end, direction in (("low", ROUND_FLOOR), ("high", ROUND_CEILING))
    )
    return f"{auc['value']:.3f} ({low}–{high})"


def units(made):
    risk = made.risk
    return risk.drop_duplicates("person") if "person" in risk else risk


def test_the_terminal_says_what_the_page_and_report_json_say(made):
    figures = made.figures
    for sentence in [f"Severity: {figures['severity']}", *figures["headline"]]:
        if not sentence.startswith("The policy"):
            assert sentence in made.page and sentence in made.terminal
    for sentence in (each for section in figures["summary"].values() for each in section):
        assert sentence in made.page and sentence in made.terminal


def test_each_run_has_one_count_and_one_auc(made):
    table = made.table("Runs at the finding's threshold")
    assert [*table] == [run["name"] for run in made.figures["runs"]]
    for run in made.figures["runs"]:
        own, row = run["at_finding_threshold"], table[run["name"]]
        counts = f"{own['identified']:,}", f"{own['false_accusations']:,}"
        assert (row["Identified"], row["Wrongly flagged"]) == counts
        assert (row["Share"], row["AUC"]) == (
            in_a_table(own["tpr_at_threshold"]),
            as_auc(own["auc"]),
        )
        assert row["Range at exact FPR"] == in_a_sentence(own["tpr"])
        assert row["Queries"] == f"{run['cost']['queries']:,}"
        (line,) = re.findall(rf"^{run['name']} .*", made.report.text, re.MULTILINE)
        assert f" {' '.join(counts)} {row['AUC']} " in " ".join(line.split())
    assert all(
        "AUC" not in row for row in made.table("Leakage at the attacker's own threshold").values()
    )


def test_the_finding_is_always_there_and_is_its_runs(made):
    figures, risk = made.figures, units(made)
    finding, row = figures["finding"], made.table("Runs at the finding's threshold")
    flagged = risk.groupby("member")["flagged"].sum()
    assert (flagged[1], flagged[0]) == (finding["identified"], finding["false_accusations"])
    assert (figures["members"], figures["non_members"]) == (*risk["member"].value_counts()[[1, 0]],)
    assert any(each["Beats chance"] == "yes" for each in row.values()) == finding["beats_chance"]
    if not finding["beats_chance"]:
        assert finding["identified"] == finding["tpr"]["value"] == 0 and finding["run"] is None
        return
    assert row[finding["run"]]["Share"] == in_a_table(finding["tpr_at_threshold"])
    share = finding["gain"] or finding["tpr_at_threshold"]
    assert f"{share['value']:.1%} of members (95% range: {in_a_sentence(share)})" in made.page
    assert f" {finding['identified']:,} " in figures["headline"][0]
    for failure in figures["gate_failures"] or ():
        if "of members were" in failure:
            assert failure.startswith(f"{share['value']:.1%} of members")


def test_a_row_of_risk_csv_tells_one_story(made):
    risk, finding = units(made), made.figures["finding"]
    scores, flagged = risk["score"].fillna(-np.inf), risk["flagged"] == 1
    outside = scores[risk["member"] == 0].to_numpy()
    as_high = (outside >= scores.to_numpy()[:, None]).mean(axis=1)
    known = risk["score"].notna()
    np.testing.assert_allclose(risk["non_members_as_high"][known], as_high[known])
    if finding["beats_chance"]:
        assert scores[flagged].min() >= scores[~flagged].max()
        assert risk["non_members_as_high"][flagged].max() <= finding["aim"]
    name = finding["run"] or made.figures["auc"]["run"]
    (run,) = (each for each in made.figures["runs"] if each["name"] == name)
    auc = roc_auc_score(risk["member"][known], risk["score"][known])
    assert auc == pytest.approx(run["at_finding_threshold"]["auc"]["value"])


def test_the_auc_has_one_value_and_one_range(made):
    auc = made.figures["auc"]
    assert made.table("Runs at the finding's threshold")[auc["run"]]["AUC"] == as_auc(auc)
    assert f"the member {auc['value']:.1%} of the time ({in_a_sentence(auc)})" in made.page


def test_a_bound_is_the_top_of_the_ranges_below_it(made):
    bound = made.figures["upper_bound"]
    assert (bound is None) == made.figures["finding"]["beats_chance"]
    if bound is not None:
        table = made.table("Runs at the finding's threshold").values()
        highest = max(
            Decimal(re.search(r"to ([\d.]+)", row["Range at exact FPR"])[1]) for row in table
        )
        assert f"identify at most {highest}% of members" in made.page
        assert rounded(100 * bound["share"], ROUND_CEILING) == highest


def test_each_group_has_one_count(made):
    figures = made.figures
    for by, groups in figures["groups"].items():
        kind = "class" if figures["task"] == "classification" else "quarter of the label"
        table = made.table(f"Leakage by {kind if by == 'class' else 'site'}")
        for group in groups:
            row, at_finding = table[group["name"]], group["at_finding_threshold"]["identified"]
            assert row["Identified"] == f"{group['own_threshold']['identified']:,}"
            assert row["Identified"] == f"{group['identified']:,}"
            assert row["Share"] == in_a_table(group["own_threshold"]["tpr_at_threshold"])
            assert row["Range at exact FPR"] == in_a_sentence(group["share_identified"])
            assert row["Members that the finding flags"] == f"{at_finding:,}"
            if kind == "class" and figures["unit"] == "records":
                own = made.risk.query("member == 1")
                own = own[own["label" if by == "class" else "by"] == group["name"]]
                flags = own.get("flagged_in_class" if by == "class" else "flagged_in_by")
                flags = own["flagged_in_group"] if flags is None else flags
                assert (len(own), own["flagged"].sum()) == (group["members"], at_finding)
                assert flags.sum() == group["identified"] * (row["Beats chance"] == "yes")
    if worst := figures["worst_group"]:
        assert (
            worst.items()
            >= next(
                each for each in figures["groups"][worst["by"]] if each["name"] == worst["name"]
            ).items()
        )
        sentence = f": {worst['identified']:,} of its {worst['members']:,} members were identified"
        assert sentence in made.page and sentence in made.terminal
        share = worst["own_threshold"]["gain"] or worst["own_threshold"]["tpr_at_threshold"]
        assert f"of members (95% range: {in_a_sentence(share)})" in made.page


def test_a_script_can_read_the_finding_where_only_the_auc_beats_chance(tmp_path, in_process):
    model, table, given = auc_alone()
    figures = audited(model, tmp_path, **halves(table), **given).figures
    assert figures["leakage_detected"] and figures["finding"]["identified"] == 0
