"""Carries out an audit's plan: check, train, query, evaluate and write."""

import math
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from leakgauge.audits import folder
from leakgauge.audits.canaries import delta_of, guess_canaries
from leakgauge.audits.careful import ORDINARY_CLIENT, Standoff, send_ordinary
from leakgauge.audits.checks.accuracy import Accuracy, WrongClassOrder, non_member_errors
from leakgauge.audits.checks.confounding import Control
from leakgauge.audits.checks.direct_calls import DirectAnswers
from leakgauge.audits.checks.texts import TextChecks
from leakgauge.audits.checks.warnings import on_positions, remarks_on
from leakgauge.audits.gate import Inconclusive
from leakgauge.audits.page import write_audit
from leakgauge.audits.plan import AuditPlan
from leakgauge.audits.querying import RunQueue
from leakgauge.audits.records import count_shared
from leakgauge.audits.result import AuditResult
from leakgauge.audits.risk_files import write_risk
from leakgauge.audits.sources import Connect, ModelSource
from leakgauge.audits.verdict import judge
from leakgauge.evaluation.one_run import Guesses
from leakgauge.references import ReferenceFolder, References, Workers, build_references, mean_where
from leakgauge.reports.page import Report
from leakgauge.results.findings import examine
from leakgauge.runs.folder import Run
from leakgauge.targets import BudgetedTarget, Journal, JournalHeader, ReplyCache
from leakgauge.targets.base import Description, Exposure, new_tag
from leakgauge.targets.errors import ModelChanged
from leakgauge.targets.recheck import Recheck
from leakgauge.targets.reply_cache import REPLIES_FILE
from leakgauge_models.common import Array, LeakgaugeError, digest, exclusive_lock, say
from leakgauge_models.data.membership import write_membership
from leakgauge_models.runtimes.base import Remark
from leakgauge_models.tasks import task_of

_LIBRARIES = ("leakgauge", "numpy", "scikit-learn", "torch", "pandas", "grpcio")
_BASE_KNOWS = (
    "The base model finds the members easier than the non-members, by more than their words "
    "explain. If it has seen the members, it hides what your model learned of them. Give as --base "
    "the model from before any tuning on them."
)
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
        self._remarks: list[Remark] = []
        self._direct: DirectAnswers | None = None
        if not source.is_live:
            with source.connect("checks") as target:
                self._accuracy = plan.sample.check(BudgetedTarget(target))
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
                self._accuracy = plan.sample.check(checks)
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
            result = self._evaluate(runs, references, service, ordinary, self._errors(runs, checks))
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
                self._accuracy = sample.check(checks, cache)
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
        with self._source.connect("checks") as target:
            return non_member_errors(self._records, BudgetedTarget(target), None)

    def _errors(self, runs: Mapping[str, Run], checks: BudgetedTarget) -> Array:
        """The model's errors on the non-members. An endpoint is not asked again for them."""
        if not self._plan.is_live:
            return self.model_errors()
        paid = ReplyCache(checks.description)
        for run in (each for each in runs.values() if (each.path / REPLIES_FILE).exists()):
            paid.read_run(run.path)
        return non_member_errors(self._records, checks, paid)

    def _guesses(self) -> Guesses | None:
        plan, settings = self._plan, self._settings
        if plan.trainer is None or not plan.canaries:
            return None
        say(f"Training with {plan.canaries:,} canaries.", settings.progress)
        given = plan.trainer, self._records, bool(plan.description.spec.classes), plan.canaries
        return guess_canaries(*given, delta_of(plan.claim), settings.seed)

    def _evaluate(
        self,
        runs: Mapping[str, Run],
        references: ReferenceFolder | None,
        service: Description,
        ordinary: Exposure | None,
        errors: Array,
    ) -> AuditResult:
        plan, records, accuracy, direct = self._plan, self._records, self._accuracy, self._direct
        assert accuracy is not None
        remarks = remarks_on(records, self._source.schema, accuracy, task_of(service.spec))
        of_texts = None
        if (texts := records.candidates.texts) is not None:
            plain = (runs[name] for name in plan.runs if name in runs)
            of_texts = TextChecks.of(records, service, self._source.token_counts(texts), plain)
            remarks += of_texts.remarks(records)
        remarks += [*self._source.remarks, *(direct.remarks if direct else ()), *self._remarks]
        models = References.load(references) if references else None
        if self._source.unnamed_inputs and (columns := records.candidates.columns):
            of_clones = models.models[0].training_accuracy if models and plan.matched else None
            remarks.append(on_positions(columns, accuracy.members, of_clones))
        difficulty = mean_where(models.losses, ~models.trained) if models else None
        if difficulty is None and plan.base is not None:
            difficulty = plan.base.losses
        blind = Control(records, self._settings.seed, difficulty)
        confounding, control = blind.check(), None
        if plan.base is not None and confounding.beyond_words:
            remarks.append(Remark(_BASE_KNOWS, is_doubt=True))
        if confounding.confounded:
            say("The two files differ. Measuring what that alone reveals.", self._settings.progress)
            control = blind.scores(
                plan.trainer,
                task_of(records.candidates.spec if service.spec.classes else service.spec),
            )
        examined = examine([*runs.values()], self._out / folder.TRUTH_FILE, self._settings.prices)[
            0
        ]
        findings = [each for each in examined if each.name in plan.runs]
        careful = [each for each in examined if each.name in plan.careful]
        enforce, calibrating = plan.enforce if careful else {}, len(plan.non_members.calibrating)
        libraries = [f"{name} {version(name)}" for name in _LIBRARIES]
        return AuditResult(
            model=self._source.name,
            plan=plan,
            verdict=judge(findings, records, self._settings.fpr, control),
            standoff=Standoff(careful or findings, bool(careful), enforce, calibrating, ordinary),
            accuracy=accuracy,
            confounding=confounding,
            shared=count_shared(records),
            remarks=remarks,
            direct=direct,
            service=service,
            settings=self._source.settings(),
            is_network=self._source.is_network,
            errors=errors,
            texts=of_texts,
            guesses=self._guesses(),
            provenance={
                **self._origins,
                "model fingerprint": plan.description.fingerprint,
                "records fingerprint": records.candidates.fingerprint,
                "references fingerprint": references and references.manifest.made_from,
                **({"base": Path(plan.base.source).name} if plan.base else {}),
                "seed": self._settings.seed,
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "versions": ", ".join([*libraries, f"Python {platform.python_version()}"]),
            },
        )


def _limit(quota: int | None) -> float:
    return math.inf if quota is None else quota


def _require_conclusive(result: AuditResult, report: Report) -> None:
    if result.is_swapped:
        raise Inconclusive(
            "The non-members look more like training records than the members do, so this "
            "audit is inconclusive. Check whether --members and --non-members are swapped.",
            report,
        )
    if result.decision is not None and (reason := result.decision.undecided):
        said = f"The release gate cannot be judged, so the audit is inconclusive: {reason}."
        raise Inconclusive(f"{said} See {report.page}.", report)
