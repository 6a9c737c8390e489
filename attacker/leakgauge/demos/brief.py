"""The officer's summary of the demo: what its model, its data and its attacks are."""

from collections.abc import Mapping, Sequence

from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports import run_brief
from leakgauge.reports.brief import Brief
from leakgauge.reports.coverage import edpb_coverage
from leakgauge.reports.headline import flags_of
from leakgauge.results.findings import Finding

_FOR_PEOPLE = (
    "Suppose that the model had been trained on a clinic's patients. Anyone who could use it, and "
    "who held a person's details, might then learn that the person was a patient there. An alarm "
    "catches a careless attacker. Only a model that remembers less stops a careful one."
)
_NEXT = (
    "Ask for an audit of each model that was trained on personal data. Its page gives a severity, "
    "and says which groups of people are most exposed."
)


def demo_brief(findings: Sequence[Finding], truth: Mapping[str, bool] | None) -> Brief:
    """Summarises the demo's runs, which were fixed before any result was seen."""
    assert truth is not None
    by_name = {finding.name: finding for finding in findings}
    members, ranked = sum(truth.values()), by_name["lgr-top"]
    return Brief(
        heading="A demonstration of leakgauge",
        subject="A small model that sorts pictures of clothes",
        verdict="The demo's model leaks",
        tone="concerning",
        how_bad=(
            f"With {ranked.run.cost.queries:,} queries to the model, an attacker picked out "
            f"{_found(ranked)} of the {members:,} pictures that it was trained on, and wrongly "
            f"picked {flags_of(ranked).false_positives:,} others."
        ),
        caution="This is a demonstration. It says nothing about any model of yours.",
        who=(
            "No person is at risk, since the pictures are public and show clothes. In a model of "
            "people, those with unusual records would be."
        ),
        first_step="List your organisation's models that were trained on personal data.",
        facts=run_brief.facts(findings),
        sections={
            "The model and its data": [_model_and_data(members, len(truth))],
            f"The {len(findings)} attacks": [_of_plain_runs(by_name), _of_disguises(by_name)],
            "What this would mean for people": [_FOR_PEOPLE],
            "What to do next": [_NEXT],
        },
        not_tested="The demo tests one model with a few attacks. Others may find more.",
        coverage=edpb_coverage("partly tested"),
        terms=run_brief.TERMS,
        identity=run_brief.identity(findings),
    )


def _model_and_data(members: int, candidates: int) -> str:
    return (
        f"The data is {candidates:,} small pictures of clothes from Fashion-MNIST, a public set by "
        "Han Xiao, Kashif Rasul and Roland Vollgraf (MIT licence). The model is a small neural "
        f"network that names the kind of garment. It was trained on a secret {members:,} of the "
        "pictures. The attacker holds them all, and must work out which those were."
    )


def _of_plain_runs(by_name: Mapping[str, Finding]) -> str:
    searches = [by_name[name] for name in ("imia-simba", "imia-pgd", "label-walk")]
    counts = [flags_of(search).members_found for search in searches]
    return (
        "The first attack asked about every picture, and picked out "
        f"{_found(by_name['query-all'])}. The second asked about a random fifth, and picked out "
        f"{_found(by_name['random-top'])}. The third chose the most revealing fifth, and picked "
        f"out {_found(by_name['lgr-top'])}. Three more altered each picture until the model got it "
        f"wrong, and picked out from {min(counts):,} to {max(counts):,}."
    )


def _of_disguises(by_name: Mapping[str, Finding]) -> str:
    disguised, blocked, crafted = by_name["disguised"], by_name["blocked"], by_name["crafted"]
    return (
        "The last three disguised the pictures, to slip past an alarm that watches for the "
        "model's training data. A light disguise "
        f"picked out {_found(disguised)}, and {_fate(disguised)}. With blocking turned on, it "
        f"picked out {_found(blocked)}, and {_fate(blocked)}. A careful disguise picked out "
        f"{_found(crafted)}, and {_fate(crafted)}."
    )


def _found(finding: Finding) -> str:
    return f"{flags_of(finding).members_found:,}"


def _fate(finding: Finding) -> str:
    if finding.blocked_at is not None:
        return f"was blocked after {finding.blocked_at:,} queries"
    return "raised no alarm" if first_alarm(finding.run) is None else "set off the alarm"
