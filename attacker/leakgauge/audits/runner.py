"""Carries out an audit's plan: check, train, query, evaluate and write."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from leakgauge.audits import folder
from leakgauge.audits.check.accuracy import Accuracy, WrongClassOrder, non_member_errors
from leakgauge.audits.check.answers import Answers
from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.judge.evaluating import Checked, Evaluator
from leakgauge.audits.judge.gate import Inconclusive
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.plan.audit_plan import AuditPlan
from leakgauge.audits.run.ordinary import ORDINARY_CLIENT, send_ordinary
from leakgauge.audits.run.querying import RunQueue
from leakgauge.audits.sources import Connect, ModelSource
from leakgauge.audits.write.page import write_audit
from leakgauge.audits.write.risk_files import write_risk
from leakgauge.references import ReferenceFolder, Workers, build_references
from leakgauge.reports.page import Report
from leakgauge.runs.folder import Run
from leakgauge.targets import BudgetedTarget, Journal, JournalHeader, ReplyCache
from leakgauge.targets.base import Exposure, new_tag
from leakgauge.targets.errors import ModelChanged
from leakgauge.targets.recheck import Recheck
from leakgauge_models.common import Array, LeakgaugeError, digest, exclusive_lock, say
from leakgauge_models.common.ownership import keep_private
from leakgauge_models.data.membership import write_membership
from leakgauge_models.runtimes.base import Remark

_RESUMED = (
    "The audit was interrupted and went on. Alarms may have come early, as a request was repeated, "
    "or late, if the service restarted and its monitor began counting again."
)


class AuditRunner:
    def __init__(self, source: ModelSource, plan: AuditPlan, origins: Mapping[str, str]) -> None:
        """Checks a model that costs nothing to query at once, before anything is written."""
        self._source, self._plan, self._origins = source, plan, origins
        self._records, self._settings, self._out = plan.records, plan.settings, plan.settings.out
        self._journal = Journal(self._out / folder.CHECKS_JOURNAL)
        self._accuracy: Accuracy | None = None
        self._sampled: Answers | None = None  # those that accuracy was measured on
        self._remarks: list[Remark] = []
        self._direct: DirectAnswers | None = None
        if not source.is_live:
            with source.connect("checks") as target:
                self._accuracy, self._sampled = plan.sample.check(BudgetedTarget(target))
            if self._accuracy.is_repeatable:
                self._direct = source.call_directly(plan.records)

    @property
    def plan(self) -> AuditPlan:
        return self._plan

    @property
    def source(self) -> ModelSource:
        return self._source

    @property
    def identity(self) -> str:
        """A hash of all that decides the report."""
        said = replace(self._settings, out=Path(), workers=None, progress=False, cluster=None)
        return digest(self._command(self._plan), self._plan.description.fingerprint, repr(said))

    @property
    def seconds_a_query(self) -> float:
        return self._accuracy.seconds_a_query if self._accuracy else 0.0

    def run(self) -> Report:
        """Writes the report, going on from where the same audit was interrupted."""
        out, journal = self._out, self._journal
        # An audit that an earlier release began goes on with the runs that it planned.
        for is_first in (True, False):
            before = replace(self._plan, as_first_released=is_first, with_repeats=False)
            if journal.command == self._command(before):
                self._plan = before
        plan = self._plan
        start = JournalHeader.of(plan.description, self._command(plan))
        start = start._replace(quota=plan.quota)
        busy = f"Another audit is running in {out}. Choose another --out."
        with exclusive_lock(out / ".lock", busy):
            keep_private(folder.private_files(out), out)
            earlier = journal.interrupted(start)
            # The checks were sized to the quota, so a raised one makes this another audit.
            if earlier is None or _limit(start.quota) > _limit(earlier.quota):
                earlier = None
                folder.mark_runs_stale(out)
                journal.create(start)
            else:
                going_on = (
                    f"Going on with the interrupted audit in {out}, so less than that remains."
                )
                say(going_on, self._settings.progress)
                plan.quota = earlier.quota
                if plan.description.quota_remaining is not None:
                    plan.description = replace(plan.description, quota_remaining=earlier.quota)
            try:
                result, report = self._audit((earlier or start).tag[:6], earlier is not None)
            except WrongClassOrder:
                journal.remove()  # its replies would be refused again, whatever was mended
                raise
            except ModelChanged as changed:
                remedy = f"Serve the old one again, or delete {journal.path} to start afresh."
                raise ModelChanged(f"{changed} {remedy}") from None
            journal.remove()
        _require_conclusive(result, report)
        return report

    def _command(self, plan: AuditPlan) -> str:
        """A hash of all that decides the runs. A model in memory is known by its answers."""
        settings = self._settings
        recipe = plan.trainer and plan.trainer.recipe_for(self._records.candidates)
        return digest(
            [self._records.candidates.fingerprint, plan.auxiliary and plan.auxiliary.fingerprint],
            self._records.member,
            recipe and recipe.model_dump(exclude={"reading"}),
            {name: run.top for name, run in plan.runs.items()},
            [[*plan.runs], settings.pairs, settings.fpr, settings.budget, settings.seed],
            [plan.description.client, self._source.policy or {}],
            self._direct and self._direct.replies,
            *filter(None, [plan.share, plan.base and plan.base.runtime.fingerprint]),
        )

    def _audit(self, tag: str, resumed: bool) -> tuple[AuditResult, Report]:
        plan, records, out = self._plan, self._records, self._out
        again = f"-{new_tag()[:6]}" * resumed

        def client(run: str) -> str:
            """Names a run's client. Each is a new one, as a stranger would be."""
            return f"audit-{tag}-{run}" if plan.is_live else run + again

        with ExitStack() as stack:
            target = stack.enter_context(self._source.connect(client("checks")))
            target.describe(records.candidates)  # which a connection needs before a query
            recheck, kind = Recheck(), plan.description.spec.kind
            journalled = stack.enter_context(self._journal.wrap(target, kind, recheck))
            journalled.guard(checks := BudgetedTarget(journalled, None, plan.description))
            if plan.accuracy_run:
                plan.sample.check_early(checks)
            elif plan.is_live:
                self._accuracy, self._sampled = plan.sample.check(checks)
            stack.enter_context(folder.replacing_results(out, plan.files))
            write_membership(out / folder.TRUTH_FILE, records.candidates.ids, records.member)
            # Served first, so that a fault in the service costs no training.
            careful = [*map(client, [*plan.careful, ORDINARY_CLIENT])] if plan.careful else []
            with self._source.served(plan, out / folder.SERVICE, self._direct, careful) as connect:
                references = self._train()
                with connect(client(next(iter(plan.runs)))) as first:
                    service = first.describe(records.candidates)
                runs = self._query(RunQueue(plan, connect, client, recheck), references, checks)
                ordinary = self._send_ordinary(connect, careful[-1]) if careful else None
            if resumed and plan.is_live:
                service = plan.description  # with the quota that it had then
                self._remarks.append(Remark(_RESUMED))
            assert self._accuracy is not None and self._sampled is not None
            checked = Checked(self._accuracy, self._sampled, self._direct, self._remarks)
            evaluator = Evaluator(self._source, plan, checked, self._origins)
            result = evaluator.evaluate(runs, references, service, ordinary)
            result.outcomes.write(out, result.provenance)
            write_risk(result, out, self._settings.images)
            return result, write_audit(result, out)

    def _train(self) -> ReferenceFolder | None:
        plan, settings, candidates = self._plan, self._settings, self._records.candidates
        if plan.trainer is None:
            return None
        recipe, seed = plan.trainer.recipe_for(candidates), settings.seed
        folder.drop_stale_references(self._out, candidates.fingerprint, recipe, seed, plan.share)
        workers = Workers(settings.workers, settings.cluster, settings.progress)
        given = candidates, plan.auxiliary, plan.trainer, settings.pairs
        made = build_references(self._out / folder.REFERENCES, *given, seed, workers, plan.share)
        made.keep_models()  # searches and disguises each run them all
        return made

    def _query(
        self, made: RunQueue, references: ReferenceFolder | None, checks: BudgetedTarget
    ) -> dict[str, Run]:
        plan, budget, sample = self._plan, self._settings.budget, self._plan.sample
        for name in plan.runs | plan.careful:
            reserved = sample.queries_beside_a_run if plan.accuracy_run else 0
            spent = max(reserved + checks.rechecked, checks.queries + checks.unconfirmed)
            made.make(name, references, None if budget is None else budget - spent)
            if name == plan.accuracy_run:
                run = made.runs.get(name)
                cache = ReplyCache(checks.description).read_run(run.path) if run else None
                self._accuracy, self._sampled = sample.check(checks, cache)
        if not made.runs.keys() & plan.runs:
            raise LeakgaugeError(f"Nothing was run: {plan.left_out[[*plan.runs][-1]]}.")
        return made.runs

    def _send_ordinary(self, connect: Connect, client: str) -> Exposure:
        with connect(client) as target:
            return send_ordinary(
                target, self._records.candidates.take(self._plan.non_members.judging)
            )

    def model_errors(self) -> Array:
        """The errors on the non-members [N] of a model that costs nothing to query."""
        if (errors := self._source.decision_errors(self._records)) is not None:
            return errors
        with self._source.connect("checks") as target:
            rows = np.flatnonzero(~self._records.member)
            answers = Answers.asked(self._records, BudgetedTarget(target), rows)
        return non_member_errors(self._records, self._plan.description.spec, answers)


def _limit(quota: int | None) -> float:
    return math.inf if quota is None else quota


def _require_conclusive(result: AuditResult, report: Report) -> None:
    if result.is_swapped:
        raise Inconclusive(
            "The non-members look more like training records than the members do, so this "
            "audit is inconclusive. Check whether --members and --non-members are swapped.",
            report,
        )
    if (decision := result.decision) is not None and decision.undecided:
        lead = "The release gate cannot be judged, so its result is inconclusive"
        raise Inconclusive(f"{lead}: {decision.explanation} See {report.page}.", report)
