"""Carries out an audit's plan: check the model, train references, query, judge and write."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from leakgauge.audits import folder
from leakgauge.audits.check.accuracy import Accuracy
from leakgauge.audits.check.answers import Answers
from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.check.predictions import Predictions
from leakgauge.audits.judge.evaluating import Checked, Evaluator
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.plan.budget import (
    accuracy_sample,
    deployed_sample,
    kept_for_generating,
    queries_to_choose,
    run_for_accuracy,
)
from leakgauge.audits.plan.careful import block_settings, split_non_members
from leakgauge.audits.plan.monitor_risk import named_risk_folder, own_risk_folder
from leakgauge.audits.plan.runs import AuditPlan
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.run.choosing_family import with_chosen_family
from leakgauge.audits.run.clients import ClientNames
from leakgauge.audits.run.ordinary import ORDINARY_CLIENT, send_ordinary
from leakgauge.audits.run.querying import RunQueue
from leakgauge.audits.run.resuming import Start, command_hash, start_or_resume
from leakgauge.audits.run.training import starting_workers, train_references
from leakgauge.audits.sources import Connect, MonitorSetup
from leakgauge.audits.write.audit_report import AuditReport
from leakgauge.audits.write.page import write_audit
from leakgauge.audits.write.risk_files import write_risk
from leakgauge.audits.write.settings_file import settings_path, store_settings
from leakgauge.audits.write.settings_text import OF_A_PART_OF_HARDEN
from leakgauge.common.budgets import Budget
from leakgauge.evaluation.accuracy import Mean
from leakgauge.reports.report import Inconclusive
from leakgauge.runs.token_counts import token_budget
from leakgauge.targets import BudgetedTarget, Exposure, Journal, ReplyCache
from leakgauge.targets.errors import ModelChanged
from leakgauge.targets.recheck import Recheck
from leakgauge.targets.refused_prompts import PastRefusedPrompts
from leakgauge_models.common import Array, LeakgaugeError, digest, exclusive_lock, stage
from leakgauge_models.common.ownership import keep_private
from leakgauge_models.data.membership import write_membership
from leakgauge_models.runtimes import Remark
from leakgauge_models.tasks import WrongClassOrder
from leakgauge_models.tasks.generation import GENERATE

_RISK_REFUSED = (
    "The monitor refused this audit's references as its monitor.risk, so it was tested without "
    "risks. They are too few, or unlike the model. `leakgauge-service serve` says which."
)
_RESUMED = (
    "The audit was interrupted and went on. Alarms may have come early, as a request was repeated, "
    "or late, if the service restarted and its monitor began counting again."
)


def planned_files(setup: AuditSetup, plan: AuditPlan) -> set[Path]:
    """Lists what the audit may write in its folder, apart from references."""
    return folder.files_of(plan.all_runs, bool(setup.options.images), served=not setup.is_live)


class AuditRunner:
    """An audit that is planned and ready to run."""

    def __init__(self, setup: AuditSetup, plan: AuditPlan, origins: Mapping[str, str]) -> None:
        """Checks a model that costs nothing to query at once, before anything is written.

        `origins` names the model and the two files, for the page.
        """
        self.setup = setup
        self.plan = plan
        self._origins = origins
        self._journal = Journal(setup.options.out / folder.CHECKS_JOURNAL)
        self._accuracy: Accuracy | None = None
        self._sampled: Answers | None = None  # the answers that accuracy was measured on
        self._direct: DirectAnswers | None = None
        self._of_deployed: Answers | None = None  # in an audit of the recipe
        if not setup.is_live:
            with setup.source.connect("checks") as target:
                self._accuracy, self._sampled = accuracy_sample(setup).check(BudgetedTarget(target))
            if self._accuracy.is_repeatable:
                self._direct = setup.source.call_directly(setup.records)

    @property
    def identity(self) -> str:
        """A hash of all that decides the report, apart from its prices and the owner's words."""
        setup, options = self.setup, self.setup.options
        judging = options.gate, options.accept_weak, options.claim, options.canaries
        showing = options.by, options.prior, options.images
        return digest(
            command_hash(setup, self._own_answers),
            list(self.plan.all_runs),
            (setup.deployed or setup).description.fingerprint,
            repr(judging),
            showing,
        )

    @property
    def seconds_a_query(self) -> float:
        """The model's time for one record, or 0 for an endpoint that has not been asked yet."""
        return self._accuracy.seconds_a_query if self._accuracy else 0.0

    def run(self, settings: str = OF_A_PART_OF_HARDEN) -> AuditReport:
        """Writes the report, going on from where the same audit was interrupted.

        `settings` is the text of the folder's settings.toml.
        """
        out, journal = self.setup.options.out, self._journal
        busy = f"Another audit is running in {out}. Choose another --out."
        with exclusive_lock(out / ".lock", busy):
            settings_path(out)  # which refuses, if it must, before any result is removed
            keep_private(folder.private_files(out), out)
            start = start_or_resume(journal, self.setup, self.plan, self._own_answers)
            self.setup, self.plan = start.setup, start.plan
            try:
                result, report = self._carry_out(start, settings)
            except WrongClassOrder:
                journal.remove()  # its replies would be refused again, whatever was mended
                raise
            except ModelChanged as changed:
                remedy = f"Serve the old one again, or delete {journal.path} to start afresh."
                raise ModelChanged(f"{changed} {remedy}") from None
            journal.remove()
        _require_conclusive(result, report)
        return report

    def model_predictions(self) -> Predictions:
        """Asks a model that costs nothing to query about all the non-members."""
        source, records = self.setup.source, self.setup.records
        with source.connect("checks") as target:
            rows = np.flatnonzero(~records.member)
            answers = Answers.asked(records, BudgetedTarget(target), rows)
        return source.predictions(records, self.setup.description.spec.task, answers)

    @property
    def model_remarks(self) -> list[Remark]:
        """The remarks on how the model is read, which are known before any run."""
        return [*self.setup.source.remarks, *(self._direct.remarks if self._direct else ())]

    def model_qualities(self, left_out: Array) -> dict[str, Mean]:
        """Gives such a model's measures on the non-members, but for the records `left_out` [N]."""
        records, task = self.setup.records, self.setup.description.spec.task
        labels = task.labels(records.candidates, "the model's")
        predictions = self.model_predictions().without(left_out)
        return predictions.qualities(task, labels, records.units.of_record)

    @property
    def _own_answers(self) -> Array | None:
        return self._direct.replies if self._direct else None

    def _carry_out(self, start: Start, settings: str) -> tuple[AuditResult, AuditReport]:
        setup, out, records = self.setup, self.setup.options.out, self.setup.records
        progress = setup.options.progress
        clients, recheck = ClientNames(start), Recheck()
        with self._checking_client(clients.of("checks"), recheck) as checks:
            with stage("Checking the endpoint", progress, announced=False):
                self._check_endpoint(checks)
            with folder.replacing_results(out, planned_files(setup, self.plan)):
                store_settings(out, settings)
                write_membership(out / folder.TRUTH_FILE, records.candidates.ids, records.member)
                result = self._query_and_judge(start, clients, checks, recheck)
                with stage("Writing the report", progress, announced=False):
                    result.outcomes.write(out, result.provenance)
                    write_risk(result, out, setup.options.images)
                    return result, write_audit(result, out)

    @contextmanager
    def _checking_client(self, name: str, recheck: Recheck) -> Iterator[BudgetedTarget]:
        """Connects for the checks' queries, which the journal keeps."""
        model = self.setup.deployed or self.setup
        with model.source.connect(name) as target:
            # A connection needs this before a query.
            target.describe(self.setup.records.candidates)
            kind = model.description.spec.kind
            with self._journal.wrap(PastRefusedPrompts(target), kind, recheck) as journalled:
                tokens = token_budget(self.setup.options.budget.tokens, self.setup.base)
                checks = BudgetedTarget(journalled, None, model.description, tokens)
                journalled.guard(checks)
                yield checks

    def _check_endpoint(self, checks: BudgetedTarget) -> None:
        """Checks a live endpoint's accuracy, or the part that cannot wait for a run's replies.

        In an audit of the recipe, the owner's own model is the one that is checked here.
        """
        sample = accuracy_sample(self.setup)
        if of_deployed := deployed_sample(self.setup):
            _, self._of_deployed = of_deployed.check(checks)
        elif run_for_accuracy(self.setup, self.plan):
            sample.check_early(checks)
        elif self.setup.is_live:
            self._accuracy, self._sampled = sample.check(checks)

    def _query_and_judge(
        self, start: Start, clients: ClientNames, checks: BudgetedTarget, recheck: Recheck
    ) -> AuditResult:
        setup, plan, candidates = self.setup, self.plan, self.setup.records.candidates
        remarks = []
        with starting_workers(setup) as workers, ExitStack() as stack:
            # The model is served first, so that a fault in the service costs no training. But a
            # monitor that is to take its risks from these references must wait for them.
            own_risk = own_risk_folder(setup)
            if own_risk is None:
                connect = stack.enter_context(self._served(clients, named_risk_folder(setup)))
            setup = self.setup = with_chosen_family(setup, plan, checks, self._sampled)
            references = train_references(setup, plan, workers)
            if own_risk is not None:
                try:
                    connect = stack.enter_context(self._served(clients, own_risk))
                except LeakgaugeError:
                    # References that the monitor refuses are no reason to lose the finding.
                    connect = stack.enter_context(self._served(clients, None))
                    remarks.append(Remark(_RISK_REFUSED))
            with connect(clients.of(next(iter(plan.runs)))) as target:
                service = target.describe(candidates)
            queue = RunQueue(setup, plan, references, connect, clients.of, recheck)
            self._make_runs(queue, checks)
            ordinary: Exposure | None = None
            if plan.careful:
                ordinary = send_ordinary(setup, connect, clients.of(ORDINARY_CLIENT))

        if start.is_resumed and setup.is_live:
            service = setup.description  # with the quota that it had at the start
            remarks.append(Remark(_RESUMED))
        assert self._accuracy is not None and self._sampled is not None
        checked = Checked(self._accuracy, self._sampled, self._direct, remarks, self._of_deployed)
        as_made = replace(plan, left_out=queue.left_out)
        evaluator = Evaluator(setup, as_made, checked, self._origins)
        with stage("Judging the runs", setup.options.progress):
            return evaluator.evaluate(queue.runs, references, service, ordinary)

    @contextmanager
    def _served(self, clients: ClientNames, risk: Path | None) -> Iterator[Connect]:
        """Serves the model for the runs, unless it is an endpoint already."""
        setup = self.setup
        testers = [*self.plan.careful, ORDINARY_CLIENT] if self.plan.careful else []
        monitor = MonitorSetup(
            calibrating=split_non_members(setup).calibrating,
            block=block_settings(setup),
            blockable_clients=[clients.of(name) for name in testers],
            risk=risk,
        )
        service_folder = setup.options.out / folder.SERVICE
        serving = setup.source.served(setup.records, service_folder, self._direct, monitor)
        with ExitStack() as stack:
            with stage("Starting the service", setup.options.progress, announced=False):
                connect = stack.enter_context(serving)
            yield connect

    def _make_runs(self, queue: RunQueue, checks: BudgetedTarget) -> None:
        """Makes each run with what the checks leave of the budget."""
        budget, sample = self.setup.options.budget, accuracy_sample(self.setup)
        accuracy_run = run_for_accuracy(self.setup, self.plan)
        reserved = sample.queries_beside_a_run if accuracy_run else 0
        reserved += queries_to_choose(self.setup, self.plan)
        kept = kept_for_generating(self.setup, self.plan)
        for name, planned in self.plan.all_runs.items():
            if planned.endpoint == GENERATE:
                kept = Budget()
            for_checks = max(reserved + checks.rechecked, checks.queries + checks.unconfirmed)
            queue.make(name, budget.less(Budget(for_checks, checks.tokens)).less(kept))
            if checks.token_budget is not None and budget.tokens is not None:
                checks.token_budget.limit = budget.tokens - queue.spent_tokens
            if name == accuracy_run:
                run = queue.runs.get(name)
                replies = ReplyCache(checks.description).read_run(run.path) if run else None
                with stage("Checking the endpoint", self.setup.options.progress, announced=False):
                    self._accuracy, self._sampled = sample.check(checks, replies)
        if not any(name in queue.runs for name in self.plan.runs):
            last = list(self.plan.runs)[-1]
            raise LeakgaugeError(f"Nothing was run: {queue.left_out[last]}.")


def _require_conclusive(result: AuditResult, report: AuditReport) -> None:
    if result.is_swapped:
        raise Inconclusive(
            "The non-members look more like training records than the members do, so this "
            "audit is inconclusive. Check whether the members and the non-members are swapped.",
            report,
        )
    decision = result.decision
    if decision is not None and decision.undecided:
        raise Inconclusive(
            "The release gate cannot be judged, so its result is inconclusive: "
            f"{decision.explanation} See {report.page}.",
            report,
        )
