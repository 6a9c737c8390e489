"""What the monitor and a block achieve against a careful attacker, in words and tables."""

from leakgauge.audits.judge.monitor_test import MonitorTest
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.plan.careful import MIN_NON_MEMBERS
from leakgauge.audits.write.page.numbers import span
from leakgauge.reports.tables import ABSENT, Table, undetected_cells, undetected_header
from leakgauge.results.undetected import FoundUndetected


def in_brief(result: AuditResult) -> str:
    """One sentence for the first page, or none."""
    monitor_test = result.monitor_test
    if not (_is_evidence(result) and monitor_test.is_careful and monitor_test.before_alarm):
        return ""
    said = (
        f"{reach.identified:,} in {reach.queries:,} queries {_until(reach, event)}"
        for event, reach in _bests(monitor_test).items()
    )
    return f" At a threshold of its own, a careful attacker identified {', and '.join(said)}."


def paragraphs(result: AuditResult) -> list[str]:
    monitor_test = result.monitor_test
    said = []
    if _is_evidence(result):
        said += [_best(result, reach, event) for event, reach in _bests(monitor_test).items()]
    if not monitor_test.is_careful:
        return [*said, f"No attacker tried to hide from the monitor: {_why_not(result)}."]
    sent = max(len(finding.run.ids) for finding in monitor_test.findings)
    rules = [
        r.replace("_", " ")
        for r in ("near_duplicates", "training_records")
        if monitor_test.enforce.get(r)
    ]
    block = (
        f" The block on {' and '.join(rules)} was on for these runs alone, so the finding is of "
        "the model without it. Its noise makes these figures vary from audit to audit."
    )
    said.append(
        f"Each attacker had one key and tried at most {sent:,} top-ranked records. One that was "
        "not stopped would find more by going on, and each further key starts afresh."
        + block
        * bool(rules)
    )
    return [*said, " ".join(filter(None, [_calibration(result), _honest(result)]))]


def tables(result: AuditResult) -> list[Table]:
    monitor_test = result.monitor_test
    if not (monitor_test.is_careful and monitor_test.reaches):
        return []
    rows = [
        [
            finding.name,
            finding.manifest.settings.in_words or ABSENT,
            *undetected_cells(alarm, "alarm"),
            *undetected_cells(block, "block"),
        ]
        for finding, alarm, block in monitor_test.reaches
    ]
    caption = (
        "Training records identified at the attacker's own threshold, until the first alarm and "
        "until the block. Where none came, it is all that the run identified. Cover is made from "
        "non-members, and no rate limit delays these runs."
    )
    header = ["Run", "Tactics", *undetected_header("alarm"), *undetected_header("block")]
    return [Table("Careful attackers", caption, header, rows, 2)]


def _is_evidence(result: AuditResult) -> bool:
    """Whether flags show what the model leaks, and not chance or a difference between the files."""
    return result.best is not None and not result.confounding.confounded


def _bests(monitor_test: MonitorTest) -> dict[str, FoundUndetected]:
    """The best attacker's reach, by what it was up against."""
    alarm, block = monitor_test.before_alarm, monitor_test.before_block
    if alarm is not None and alarm == block and not alarm.stopped:
        return {"the alarm or a block": alarm}
    return {event: each for event, each in {"the alarm": alarm, "a block": block}.items() if each}


def _until(reach: FoundUndetected, event: str) -> str:
    return f"before {event}" if reach.stopped else f"without setting off {event}"


def _best(result: AuditResult, reach: FoundUndetected, event: str) -> str:
    finding = next(each for each in result.monitor_test.findings if each.name == reach.attacker)
    how = finding.manifest.settings.in_words or finding.manifest.settings.method
    return (
        f"The best attacker ({reach.attacker}: {how}) identified "
        f"{reach.identified:,} training records {_until(reach, event)}, in {reach.queries:,} "
        f"queries, and wrongly flagged {reach.false_accusations:,}. That is at the attacker's own "
        "threshold."
    )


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
    if count := result.monitor_test.calibrating:
        return f"The monitor was calibrated on {count:,} non-members, which these runs left out."
    if (result.setup.policy or {}).get("monitor", {}).get("ordinary_data"):
        return "The monitor was calibrated on your monitor.ordinary_data."
    exact = ", so it knew only exact copies of training records" * (result.texts is None)
    return (
        f"With fewer than {MIN_NON_MEMBERS} non-members, none could be spared to calibrate the "
        f"monitor{exact}."
    )


def _honest(result: AuditResult) -> str:
    seen, rate = result.monitor_test.ordinary, result.monitor_test.match_rate
    if seen is None or rate is None or rate.value is None:
        return ""
    alarms = " and ".join(dict.fromkeys(alarm.rule for alarm in seen.alarms))
    raised = (
        f"the {alarms} alarm, so an alarm here is no sign of an attack" if alarms else "no alarm"
    )
    return (
        f"Of {seen.queries:,} non-members that it had not met, sent as an honest client's queries, "
        f"{rate.value:.1%} ({span(rate)}) matched a training record. They raised {raised}."
    )
