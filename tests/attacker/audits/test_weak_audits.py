"""A weak audit can fail a gate, and passes one only by --accept-weak."""

import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

from audited import audited
from helpers import opened
from leakgauge import Inconclusive
from leakgauge.cli import app
from owners import fit_first_half, halves, noisy_table, saved

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(noise=2)
FOREST = fit_first_half(RandomForestClassifier(20, random_state=0), TABLE)
QUICK = {"pairs": 2, "methods": ["lira"], **halves(TABLE)}
WEAK = {
    "trained no references": {"pairs": 0, "methods": None},
    "not trained as the model was": {"arch": "mlp", "epochs": 5},
    "unlike the model": {"like": LogisticRegression()},
    "cut short by --budget": {"budget": 150},
    "Leave out --method": {"methods": ["correctness"], "pairs": 4},
}


@pytest.mark.parametrize("reason", WEAK)
def test_a_weak_audit_passes_only_if_that_is_accepted_and_then_says_so_first(tmp_path, reason):
    given = {"fail_above": "90%", **QUICK, **WEAK[reason]}
    refused = audited(FOREST, tmp_path, **given)
    (failure,) = refused.figures["gate_failures"]
    assert failure.startswith("not judged") and reason in failure and "--accept-weak" in failure
    assert reason in refused.figures["weaknesses"][0]

    accepted = audited(FOREST, tmp_path, accept_weak=True, **given)
    assert accepted.passed and accepted.figures["weakness_accepted"]
    notice = "This audit is weak, and passed its gate only by --accept-weak."
    first_screen, _, rest = accepted.page.partition("First step")
    assert "only because a weak audit was accepted" in first_screen
    assert rest.index(notice) < rest.index(reason) < rest.index("Severity: ")
    assert notice in accepted.terminal


def test_a_weak_audit_can_fail(tmp_path):
    made = audited(FOREST, tmp_path, **QUICK | {"budget": 300, "fail_above": "3%"})
    assert made.figures["weaknesses"]
    assert "of members were identified" in made.figures["gate_failures"][0]


def test_a_weak_audit_that_finds_nothing_says_that_it_is_weak_with_no_gate_too(tmp_path):
    model = fit_first_half(LogisticRegression(), TABLE)
    made = audited(model, tmp_path, pairs=0, **halves(TABLE))
    assert made.figures["severity"] == "not detected" and made.figures["gate_failures"] is None
    assert "this audit is weak" in made.figures["headline"][0]
    assert "Severity: not detected, in a weak audit" in made.page.partition("First step")[0]


def test_a_budget_that_cuts_nothing_short_is_no_weakness(tmp_path):
    made = audited(FOREST, tmp_path, budget=600, fail_above="90%", **QUICK)
    assert made.passed and "is weak" not in made.page


@pytest.mark.parametrize("is_live", [False, True], ids=["served", "endpoint"])
def test_a_quota_that_leaves_records_unscored_earns_no_pass(tmp_path, serve, is_live):
    def under_quota(out, **more):
        given = {"budget": 5000, "fail_above": "40%", **QUICK, **more}
        if is_live:
            address = serve(opened(FOREST), limits={"quota": 200}).address
            return audited(address, tmp_path / out, like=FOREST, **given)
        (config := tmp_path / "service.toml").write_text("[limits]\nquota = 60")
        return audited(FOREST, tmp_path / out, config=config, **given)

    made = under_quota("plain")
    assert not made.passed and made.figures["share_scored"] < 0.4
    (weakness,) = made.figures["weaknesses"]
    assert weakness.startswith("A quota kept it from scoring every record")
    assert under_quota("accepted", accept_weak=True).passed


def test_a_quota_that_leaves_room_for_every_record_is_no_weakness(tmp_path):
    (config := tmp_path / "service.toml").write_text("[limits]\nquota = 600")
    made = audited(FOREST, tmp_path, config=config, fail_above="90%", **QUICK)
    assert made.passed and made.figures["weaknesses"] == []


def test_a_model_under_a_limit_that_its_references_exceed_does_not_pass(tmp_path):
    """Fifteen of the non-members were trained on, which is too few for a doubt."""
    given = QUICK | {"pairs": 4, "fail_above": "16%"}
    for seed in range(30):  # until one is lucky
        model = RandomForestClassifier(20, random_state=seed)
        model.fit(TABLE[:315].drop(columns="label"), TABLE["label"][:315])
        made = audited(model, tmp_path, **given)
        if made.figures["finding"]["identified"] < 48 and not made.figures["doubts"]:
            break
    assert "would fail this gate" in made.figures["gate_failures"][0]
    assert "would fail this gate" in made.page
    assert audited(model, tmp_path, accept_weak=True, **given).passed


def test_the_command_line_takes_the_flag(tmp_path):
    members, others = halves(TABLE, tmp_path).values()
    words = ["audit", saved(FOREST, tmp_path / "m.skops"), "--members", members, "--non-members"]
    words += [others, "--pairs", 0, "--fail-above", "90%", "--out", tmp_path / "out"]
    assert isinstance(CliRunner().invoke(app, [*map(str, words)]).exception, Inconclusive)
    assert CliRunner().invoke(app, [*map(str, words), "--accept-weak"]).exit_code == 0
