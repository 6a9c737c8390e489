"""The officer's summary of runs of `attack`. Runs that a user chose are no audit."""

from collections.abc import Iterator, Mapping, Sequence

from leakgauge.common.names import shortened_for_summary
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports.brief import FURTHER_CAUTIONS, Brief, Tone
from leakgauge.reports.coverage import edpb_coverage
from leakgauge.results.best_run import RatedRun, best_run, rated
from leakgauge.results.findings import Finding

TERMS = (
    "Leakage means that someone who holds a record can tell from the model's answers that it was "
    "used in training. A query is one question to the model."
)
# The share of all members, beyond what guessing would flag, at which an audit's severity is high.
_GRAVE_SHARE = 0.1
_IN_PROCESS = "in process"  # the name of a target that has no address
_NOT_TESTED = (
    "An audit tries a fixed set of attacks, checks that the test is fair, looks at each group of "
    "people and gives a severity. None of that was done here. If the training records differ in "
    "kind from the others, the attacks may have detected that, and not the model's leakage."
)


def run_brief(findings: Sequence[Finding], truth: Mapping[str, bool] | None) -> Brief:
    """Summarises runs, with or without the true membership."""
    runs = rated(findings)
    best = best_run(runs)
    leaks = any(run.shows_leakage for run in runs)
    is_measured = any(run.members and run.non_members for run in runs)
    all_members = sum(truth.values()) if truth else 0

    tone: Tone = "unknown"
    if best is not None:
        verdict, how_bad = "The model leaks", _identified(best, all_members)
        beyond_guessing = best.found - best.members * (best.fpr.value or 0)
        tone = "grave" if beyond_guessing >= _GRAVE_SHARE * all_members else "concerning"
    elif leaks:
        verdict, how_bad, tone = "The model leaks", _leak_without_count(runs), "concerning"
    elif is_measured:
        verdict = "These attacks found no leak"
        how_bad = "No attack told the model's training records from others better than guessing."
    else:
        verdict, how_bad = "Leakage was not measured", _why_unmeasured(truth)

    sections = {
        "What was done": [_what_was_done(findings)],
        "Did the model's service notice?": [_noticed(findings, best)],
        FURTHER_CAUTIONS: [" ".join(_caveats(findings, best))],
        "Further steps": [" ".join(_further_steps(findings, leaks))],
    }
    return Brief(
        heading="Trial attacks on a model",
        subject=_subject(findings),
        verdict=verdict,
        tone=tone,
        how_bad=how_bad,
        caution=_caution(findings, leaks),
        who="Groups were not looked at. Unusual records are usually the most exposed.",
        first_step=_first_step(leaks),
        facts=facts(findings),
        sections={heading: text for heading, text in sections.items() if any(text)},
        not_tested=_NOT_TESTED,
        coverage=edpb_coverage("partly tested" if is_measured else "not tested"),
        terms=TERMS,
        identity=identity(findings),
    )


def facts(findings: Sequence[Finding]) -> dict[str, str]:
    return {"Date": max(finding.manifest.finished for finding in findings)[:10]}


def identity(findings: Sequence[Finding]) -> dict[str, str]:
    """The model's fingerprint, unless the runs queried several models."""
    fingerprints = _models(findings)
    return {"Model's fingerprint": fingerprints.pop()} if len(fingerprints) == 1 else {}


def _models(findings: Sequence[Finding]) -> set[str]:
    return {finding.manifest.target.fingerprint for finding in findings}


def _subject(findings: Sequence[Finding]) -> str:
    if (models := len(_models(findings))) > 1:
        return f"{models:,} different models"
    name = findings[0].manifest.target.name
    if name == _IN_PROCESS:
        return "A model on the tester's own computer"
    return f"The model at {shortened_for_summary(name)}"


def _identified(best: RatedRun, all_members: int) -> str:
    cost = best.finding.run.cost
    attack = "The attack" if best.runs == 1 else f"The best of {best.runs:,} attacks"
    return (
        f"{attack} picked out {best.found:,} of the {all_members:,} records that the model was "
        f"trained on ({best.found / all_members:.1%}), with "
        f"{_queries(cost.queries + cost.reused_replies)}. It wrongly picked "
        f"{best.false:,} of the {best.non_members:,} unused records that it tried."
    )


def _leak_without_count(runs: Sequence[RatedRun]) -> str:
    text = "An attack told the model's training records from others better than guessing."
    if any(run.flags_beat_chance for run in runs):
        return f"{text} It made too many wrong claims to count how many records are exposed."
    return f"{text} None singled out enough of them to count how many are exposed."


def _why_unmeasured(truth: Mapping[str, bool] | None) -> str:
    if truth is None:
        return (
            "The attacks guessed which records the model was trained on. No list of the right "
            "answers was given, so their guesses are unchecked."
        )
    return (
        "To be judged, an attack must try both records that the model was trained on and records "
        "that it was not. None of these did."
    )


def _caution(findings: Sequence[Finding], leaks: bool) -> str:
    if leaks:
        text = "The tester chose these attacks. They are no audit, and others may find far more."
    else:
        text = "The tester chose these attacks. They are no audit, so finding little proves little."
    if len(_models(findings)) > 1:
        text += " They were also made on different models, so this result may not hold for each."
    return text


def _first_step(leaks: bool) -> str:
    if leaks:
        return "Ask the model's owner for a full audit, and to limit who can use it until then."
    return "Do not sign off on this result. Ask the model's owner for a full audit."


def _what_was_done(findings: Sequence[Finding]) -> str:
    attacks = "one attack" if len(findings) == 1 else f"{len(findings):,} attacks"
    queries = sum(finding.run.cost.queries for finding in findings)
    return (
        "A tester played someone who holds a list of records, and wants to know which of them the "
        "model was trained on. For a model of patients, that could reveal who was treated. The "
        f"tester made {attacks}, with {_queries(queries)} in all."
    )


def _noticed(findings: Sequence[Finding], best: RatedRun | None) -> str:
    """Says what the service saw of the best run, or else of all those that it watched."""
    watched = [each for each in findings if each.run.exposure and each.run.exposure.rules]
    if not watched:
        return "No alarm was known to be watching, so that was not tested."
    alarmed = sum(first_alarm(finding.run) is not None for finding in watched)
    blocked = sum(finding.blocked_at is not None for finding in watched)
    if len(findings) == 1:
        alarm = "an alarm" if alarmed else "no alarm"
        block = "blocked" if blocked else "did not block"
        sentences = [f"It raised {alarm}, and {block} the attack."]
    else:
        sentences = [
            f"Of the {len(findings):,} attacks, it watched {len(watched):,}, raised an alarm about "
            f"{alarmed or 'none'} and blocked {blocked or 'none'}."
        ]
    if best is not None and any(best.finding is finding for finding in watched):
        sentences.append(_alarm_about_best(best.finding))
    if alarmed:
        sentences.append("An attacker who takes more care may avoid an alarm.")
    return " ".join(sentences)


def _alarm_about_best(finding: Finding) -> str:
    if finding.run.cost.reused_replies:
        return "It saw only part of the attack that is described above."
    if finding.flags is None or first_alarm(finding.run) is None:
        return "The attack that is described above went unnoticed."
    return (
        f"Of the {finding.flags.members_found:,} records above, "
        f"{finding.flags.found_before_first_alarm or 'none'} had been picked out before the alarm."
    )


def _caveats(findings: Sequence[Finding], best: RatedRun | None) -> Iterator[str]:
    manifests = [finding.manifest for finding in findings]
    an_attack = "The attack" if len(findings) == 1 else "At least one attack"
    if best is not None and best.is_past_aim():
        yield "The attack above made more wrong claims than it aimed to, which raises its count."
    if any(manifest.stopped_by for manifest in manifests):
        yield f"{an_attack} was cut short, and might have found more."
    if any(manifest.records.selected < manifest.records.candidates for manifest in manifests):
        yield f"{an_attack} tried only some of the records, and the rest may be exposed too."
    if any(finding.flagged is None for finding in findings):
        yield f"{an_attack} only scored the records, and singled out none."
    if any(not manifest.target.disclosure.is_full for manifest in manifests):
        yield "The model's answers were limited in the test. With full access, more may leak."


def _further_steps(findings: Sequence[Finding], leaks: bool) -> Iterator[str]:
    yield "Write down what it would reveal about a person to be in this model's training data."
    if leaks:
        yield "If that could harm them, ask for the model to be retrained so that it leaks less."
    if any(finding.flagged for finding in findings):
        yield "A list of the records that were singled out lies beside this page. Keep it private."


def _queries(number: int) -> str:
    return "1 query" if number == 1 else f"{number:,} queries"
