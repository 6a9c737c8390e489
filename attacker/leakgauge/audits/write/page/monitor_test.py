"""Whether the monitor noticed, and what it achieves against an attacker who tries to avoid it."""

import numpy as np

from leakgauge.audits.judge.monitor_test import MonitorTest
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.plan.careful import CRAFTED, MIN_NON_MEMBERS, can_be_aimed, is_dry_run
from leakgauge.audits.write.page.numbers import span
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports.tables import ABSENT, Table, undetected_cells, undetected_header
from leakgauge.results.undetected import FoundUndetected

_LIMITS = (
    "A monitor stops careless and cheap attacks. Only a model that memorises less stops the rest."
)


def noticed(result: AuditResult) -> str:
    """Says whether the monitor noticed the finding's run, for the first page."""
    shown = result.verdict.shown
    exposure = shown.finding.run.exposure
    if exposure is None:
        return f"That was not observed: {shown.finding.manifest.exposure_missing}."
    monitor = "The service's monitor" if result.setup.is_live else "leakgauge's monitor"
    alarm = first_alarm(shown.finding.run)
    if alarm is None:
        silence = "raised no alarm" if exposure.rules else "had no rule on"
        first = f"{monitor} logged {exposure.queries:,} queries and {silence}."
    else:
        by_then = ""
        if result.best is not None:
            by_then = f", when {np.searchsorted(shown.found_at, alarm):,} had been identified"
        first = f"{monitor} raised its {exposure.alarms[0].rule} alarm at query {alarm:,}{by_then}."
    sentences = [first, *qualifications(result), *_recitations(result)]
    if alarm is not None and got_through(result):
        sentences.insert(0, "Not if the attacker took care.")
    if not result.setup.is_live:
        sentences.append("The monitor ran for this audit only: your own deployment may have none.")
    return " ".join(sentences)


def _recitations(result: AuditResult) -> list[str]:
    exposures = (run.finding.run.exposure for run in result.verdict.runs)
    most = max((exposure.recitations or 0 for exposure in exposures if exposure), default=0)
    return [f"The monitor found training text in {most:,} of the replies."] if most else []


def qualifications(result: AuditResult) -> list[str]:
    """Says why an alarm may promise too much: it came early, or another attacker avoided it."""
    exposure = result.verdict.shown.finding.run.exposure
    sentences = []
    if exposure is not None and exposure.alarms and exposure.earlier_queries:
        sentences.append("The audit's earlier queries under the same name may have hastened it.")
    if evasion := _careful_attacker(result) or _quiet_run(result):
        sentences.append(evasion)
    if result.monitor_test.crafted is not None:
        sentences += _cheaper_attacker(result)
    elif exposure is not None and exposure.alarms:
        sentences.append("No disguise crafted to evade it was tried, so do not rely on the alarm.")
    if is_dry_run(result.setup) and result.monitor_test.enforce:
        sentences.append("Your settings make the block a dry run, which stops nobody.")
    return sentences


def got_through(result: AuditResult) -> bool:
    """Whether a careful attacker identified members, and raised no alarm."""
    test = result.monitor_test
    if not (_is_evidence(result) and test.is_careful):
        return False
    found = (attempt.before_alarm for attempt in test.attempts)
    return any(each.above_chance > 0 and not each.stopped for each in found)


def _cheaper_attacker(result: AuditResult) -> list[str]:
    """Names the crafted disguise where cover got further, whose cost would reassure too much."""
    test = result.monitor_test
    if not _is_evidence(result) or test.crafted is None or test.before_alarm is None:
        return []
    found = test.crafted.before_alarm
    event, best = "the alarm", test.before_alarm
    if found.queries >= best.queries and test.crafted.before_block and test.before_block:
        event, found, best = "a block", test.crafted.before_block, test.before_block
    if found.queries >= best.queries or found.above_chance <= 0:
        return []
    return [
        f"With a crafted disguise, it identified {found.identified:,} in only {found.queries:,} "
        f"queries, {_until(found, event)}."
    ]


def _careful_attacker(result: AuditResult) -> str | None:
    test = result.monitor_test
    if not (_is_evidence(result) and test.is_careful and test.before_alarm):
        return None
    # The finding counts persons where it knows them, and these runs never do.
    unit = " records" if result.setup.records.units.are_persons else ""
    clauses = (
        f"{found.identified:,}{unit} in {found.queries:,} queries {_until(found, event)} "
        f"(and wrongly flagged {found.false_accusations:,})"
        for event, found in _best_by_event(test).items()
    )
    return (
        "An attacker who tried to hide, and set its own threshold, identified "
        f"{', and '.join(clauses)}."
    )


def _quiet_run(result: AuditResult) -> str | None:
    """Names another of the usual runs that identified members, and avoided the alarm."""
    shown = result.verdict.shown
    if shown.finding.run.exposure is None or not shown.finding.run.exposure.alarms:
        return None
    for run in result.verdict.runs:
        if run is shown or not run.evidence.beats_chance:
            continue
        exposure = run.finding.run.exposure
        if exposure and exposure.rules and not exposure.alarms:
            attack = run.evidence.attack
            return (
                f"Another probe of {exposure.queries:,} queries identified {attack.found:,}, "
                f"with {attack.false:,} wrong, and raised no alarm."
            )
    return None


def paragraphs(result: AuditResult) -> list[str]:
    """Gives the section on careful attackers."""
    test = result.monitor_test
    best = []
    if _is_evidence(result):
        best = [_best(test, found, event) for event, found in _best_by_event(test).items()]
    if not test.is_careful:
        return [*best, f"No attacker tried to hide from the monitor: {_why_not(result)}."]
    monitor = [_calibration(result)]
    exposure = result.verdict.shown.finding.run.exposure
    if exposure is not None and "risky-records" in exposure.rules:
        monitor.append("It weighed each match by the record's risk, as your monitor.risk asks.")
    monitor += _honest_client(test)
    return [*best, f"{_crafted_disguise(result)} {_LIMITS}", _conditions(result), " ".join(monitor)]


def tables(result: AuditResult) -> list[Table]:
    test = result.monitor_test
    if not (test.is_careful and test.attempts):
        return []
    rows = [
        [
            attempt.finding.name,
            attempt.finding.manifest.settings.in_words or ABSENT,
            *undetected_cells(attempt.before_alarm, "alarm"),
            *undetected_cells(attempt.before_block, "block"),
        ]
        for attempt in test.attempts
    ]
    caption = (
        "Training records identified at the attacker's own threshold, until the first alarm and "
        "until the block. Where none came, it is all that the run identified. A probe is a query "
        "of a record under test. Cover is ordinary queries, made from non-members, among which "
        "probes are hidden. Blend moves a record towards a similar one. Crafted alters it where "
        "the monitor looks and the references hardly do. No rate limit delays these runs."
    )
    header = ["Run", "Tactics", *undetected_header("alarm"), *undetected_header("block")]
    return [Table("Careful attackers", caption, header, rows, labels=2)]


def _is_evidence(result: AuditResult) -> bool:
    """Whether flags show what the model leaks, and not chance or a difference between the files."""
    return result.best is not None and not result.confounding.confounded


def _best_by_event(test: MonitorTest) -> dict[str, FoundUndetected]:
    """What the best attacker found, by the words for what it was up against."""
    alarm, block = test.before_alarm, test.before_block
    if alarm is not None and alarm == block and not alarm.stopped:
        return {"the alarm or a block": alarm}
    best = {}
    if alarm is not None:
        best["the alarm"] = alarm
    if block is not None:
        best["a block"] = block
    return best


def _until(found: FoundUndetected, event: str) -> str:
    return f"before {event}" if found.stopped else f"without setting off {event}"


def _best(test: MonitorTest, found: FoundUndetected, event: str) -> str:
    finding = next(finding for finding in test.findings if finding.name == found.attacker)
    settings = finding.manifest.settings
    return (
        f"The best attacker ({found.attacker}: {settings.in_words or settings.method}) identified "
        f"{found.identified:,} training records {_until(found, event)}, in {found.queries:,} "
        f"queries, and wrongly flagged {found.false_accusations:,}. That is at the attacker's own "
        "threshold, which it set without knowing any non-member."
    )


def _crafted_disguise(result: AuditResult) -> str:
    """Says how the attacker fared who knew how the monitor works, or why there was none."""
    attempt = result.monitor_test.crafted
    if attempt is None:
        return (
            f"No disguise crafted to evade the monitor was tried: {_why_not_crafted(result)}. An "
            "attacker who aims at the monitor may get much further than these did."
        )
    found, queries = attempt.before_alarm, attempt.finding.run.cost.queries
    text = "One attacker crafted each query to look new to the monitor, and the same to the model."
    if attempt.matched_queries is not None:
        text += f" The monitor matched {attempt.matched_queries:,} of its {queries:,} queries."
    if _is_evidence(result):
        text += (
            f" It identified {found.identified:,} training records {_until(found, 'the alarm')}, "
            f"and wrongly flagged {found.false_accusations:,}."
        )
    return text


def _why_not_crafted(result: AuditResult) -> str:
    setup = result.setup
    if not can_be_aimed(setup):
        return f"leakgauge has none for {setup.records.candidates.kind.name}"
    if setup.source.is_heavy:
        return "the references are too slow to run on altered records"
    if CRAFTED not in result.plan.careful:
        return "this audit was begun by a release that had none"
    return result.plan.left_out.get(CRAFTED, "no alarm rule was on, or it could set no threshold")


def _conditions(result: AuditResult) -> str:
    test = result.monitor_test
    most = max(len(finding.run.ids) for finding in test.findings)
    text = (
        f"Each attacker had one API key, and tried at most the {most:,} records that it ranked as "
        "most exposed. One that was not stopped would find more by going on. With a second key, "
        "the monitor would count from zero again."
    )
    rules = [
        rule.replace("_", " ")
        for rule in ("near_duplicates", "training_records")
        if test.enforce.get(rule)
    ]
    if rules:
        text += (
            f" The block on {' and '.join(rules)} was on for these runs alone, so the finding is "
            "of the model without it. The block comes at a slightly random time, so these figures "
            "vary from audit to audit."
        )
        if is_dry_run(result.setup):
            text += " It was tested as if enforce.dry_run were off."
    return text


def _why_not(result: AuditResult) -> str:
    setup = result.setup
    if setup.policy is None:
        return "that is tested only on a model that the audit serves itself"
    if setup.references.trainer is None:
        return "that takes references"
    if result.plan.careful:
        return "those runs were left out"
    return "--method replaces those runs" if setup.options.methods else "the model gives no scores"


def _calibration(result: AuditResult) -> str:
    """Says from which records the monitor learned what ordinary queries are like."""
    if count := result.monitor_test.calibrating:
        return (
            f"The monitor was calibrated on {count:,} non-members, to learn what ordinary queries "
            "are like. These runs left those out."
        )
    if (result.setup.policy or {}).get("monitor", {}).get("ordinary_data"):
        return "The monitor was calibrated on your monitor.ordinary_data."
    text = (
        f"With fewer than {MIN_NON_MEMBERS} non-members, none could be spared to calibrate the "
        "monitor"
    )
    if not result.setup.records.candidates.kind.is_compared_by_words:
        text += ", so it knew only exact copies of training records"
    return f"{text}."


def _honest_client(test: MonitorTest) -> list[str]:
    ordinary, rate = test.ordinary, test.match_rate
    if ordinary is None or rate is None or rate.value is None:
        return []
    raised = "no alarm"
    if rules := dict.fromkeys(alarm.rule for alarm in ordinary.alarms):
        raised = f"the {' and '.join(rules)} alarm, so an alarm here is no sign of an attack"
    return [
        f"To test for false alarms, {ordinary.queries:,} other non-members were sent as an honest "
        f"client's queries. Of those, {rate.value:.1%} ({span(rate)}) matched a training record. "
        f"They raised {raised}."
    ]
