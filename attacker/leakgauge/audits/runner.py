"""An audit from its checked inputs to its report."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from leakgauge.audits import folder
from leakgauge.audits.checks.accuracy import Accuracy, served_accuracy
from leakgauge.audits.checks.confounding import check_confounding
from leakgauge.audits.checks.direct_calls import DirectAnswers
from leakgauge.audits.checks.warnings import remarks_on
from leakgauge.audits.detail_pages import write_audit
from leakgauge.audits.gate import Gate, Inconclusive
from leakgauge.audits.plan import AuditPlan, Step, rough_seconds, roughly
from leakgauge.audits.records import Records, balanced_sample, count_shared
from leakgauge.audits.result import AuditResult
from leakgauge.audits.risk_files import write_risk
from leakgauge.audits.sources.base import Connect, ModelSource
from leakgauge.audits.verdict import judge
from leakgauge.methods.base import AttackContext
from leakgauge.references.building import build_references
from leakgauge.references.folder import ReferenceFolder
from leakgauge.references.reference_set import References
from leakgauge.references.trainer_choice import Maker
from leakgauge.references.workers import Workers
from leakgauge.reports.page import Report
from leakgauge.results.findings import examine
from leakgauge.runs.folder import Run
from leakgauge.runs.plan import Plan, RunSettings
from leakgauge.runs.runner import execute
from leakgauge.targets.base import Description
from leakgauge_models.common import LeakgaugeError, say
from leakgauge_models.data.membership import write_membership
from leakgauge_models.training.recipe import Recipe

_CHECKED_OF_EACH = 500
_LIBRARIES = ("leakgauge", "numpy", "scikit-learn", "torch", "pandas", "grpcio")


@dataclass
class Audit:
    source: ModelSource
    description: Description
    records: Records
    context: AttackContext
    maker: Maker
    matched: bool
    plan: AuditPlan
    pairs: int
    workers: int | None
    budget: int | None
    fpr: float
    prior: float
    by: str | None
    images: int
    gate: Gate
    sources: Mapping[str, str]
    progress: bool
    _accuracy: Accuracy | None = None
    _direct: DirectAnswers | None = None
    _service: Description | None = None

    def forecast(self) -> str:
        """A live endpoint has been sent nothing yet, so its own speed is not known."""
        minimum, maximum = self.plan.queries()
        if self.source.is_live:
            checks = len(balanced_sample(self.records.member, self._checked_of_each))
            minimum, maximum = minimum + checks, maximum + checks
        caps = [cap for cap in (self.budget, self.description.quota_remaining) if cap is not None]
        minimum, maximum = min([minimum, *caps]), min([maximum, *caps])
        seconds = 0.0 if self.source.is_live else maximum * self._checked().seconds_a_query
        candidates, rate = self.records.candidates, self.description.rate
        seconds += rough_seconds(self.maker, candidates, self.pairs, self.workers, self.plan)
        seconds += rate.min_seconds(maximum) if rate else 0
        queries = f"{maximum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,}"
        besides = ", besides the endpoint's own time" if self.source.is_live else ""
        return (
            f"Plan: {self._references()}, then {', '.join(self.plan.steps)}.\n"
            f"Expect {queries} queries and roughly {roughly(seconds)}{besides}."
        )

    def conduct(self, out: Path) -> Report:
        accuracy, records, seed = self._checked(), self.records, self.context.seed
        confounding = check_confounding(records, seed)
        with folder.renewed(out, self.files):
            write_membership(out / folder.TRUTH_FILE, records.candidates.ids, records.member)
            # Served first, so that a fault in the service costs no training.
            with self.source.served(records, out / folder.SERVICE, self._direct) as connect:
                references = self._train(out)
                runs = self._run_all(connect, references, out / folder.RUNS)
            verdict = judge(examine(runs, out / folder.TRUTH_FILE, None)[0], records, self.fpr)
            write_risk(records, verdict, out, self.images)
            remarks = remarks_on(records, self.source.schema, accuracy)
            result = AuditResult(
                model=self.source.name,
                is_live=self.source.is_live,
                records=records,
                verdict=verdict,
                accuracy=accuracy,
                confounding=confounding,
                shared=count_shared(records),
                remarks=[*remarks, *(self._direct.remarks if self._direct else ())],
                direct=self._direct,
                service=self._service or self.description,
                references=self._references(),
                matched=self.matched,
                left_out=self.plan.left_out,
                fpr=self.fpr,
                prior=self.prior,
                by=self.by,
                gate=self.gate,
                provenance=self._provenance(references),
            )
            report = write_audit(result, out)
        if verdict.backwards:
            raise Inconclusive(
                "The non-members look more like training records than the members do, so this "
                "audit is inconclusive. Check whether --members and --non-members are swapped.",
                report,
            )
        if result.decision is not None and (reason := result.decision.undecided):
            said = f"The release gate cannot be judged, so the audit is inconclusive: {reason}."
            raise Inconclusive(f"{said} See {report.page}.", report)
        return report

    @property
    def files(self) -> set[Path]:
        return folder.files_of(self.plan.steps, bool(self.images), not self.source.is_live)

    @property
    def _checked_of_each(self) -> int:
        caps = self.budget, self.description.quota_remaining
        spare = [max(1, cap // 20) for cap in caps if cap is not None and self.source.is_live]
        return min([_CHECKED_OF_EACH, *spare])

    def _checked(self) -> Accuracy:
        if self._accuracy is None:
            with self.source.connect("checks") as target:
                description = target.describe(self.records.candidates)
                self._accuracy = served_accuracy(
                    target, description, self.records, self._checked_of_each, self.source.is_live
                )
            if self._accuracy.is_repeatable:
                self._direct = self.source.call_directly(self.records)
        return self._accuracy

    def _train(self, out: Path) -> ReferenceFolder:
        maker, (candidates, auxiliary, _, seed) = self.maker, vars(self.context).values()
        recipe = maker if isinstance(maker, Recipe) else maker.recipe_for(candidates)
        folder.drop_stale_references(out, candidates.fingerprint, recipe, seed)
        effort = self.pairs, seed, Workers(self.workers, progress=self.progress)
        return build_references(out / folder.REFERENCES, candidates, auxiliary, maker, *effort)

    def _run_all(self, connect: Connect, references: ReferenceFolder, out: Path) -> list[Run]:
        """A search may fail where one-query methods work, as on an integer that is a category."""
        runs: list[Run] = []
        left = self.budget
        if left is not None and self.source.is_live:
            left -= self._checked().queries
        for name, step in self.plan.steps.items():
            try:
                runs.append(self._run(connect, references, step, out / name, left))
            except _RuledOut as reason:
                self.plan.left_out[name] = str(reason)
                continue
            except LeakgaugeError as error:
                if not runs or step.min_queries == step.max_queries:
                    raise
                say(f"{name} was not run: {error}", self.progress)
                self.plan.left_out[name] = "the model or its references could not be searched"
                left = None if left is None else max(0, left - step.max_queries)
                continue
            left = None if left is None else left - runs[-1].cost.queries
            say(f"{name}: {runs[-1].cost.queries:,} queries", self.progress)
        if not runs:
            raise LeakgaugeError(f"Nothing was run: {[*self.plan.left_out.values()][-1]}.")
        return runs

    def _run(
        self, connect: Connect, references: ReferenceFolder, step: Step, out: Path, left: int | None
    ) -> Run:
        given: dict[str, Any] = {"method": step.method, "top": step.top, "fpr": self.fpr}
        settings = RunSettings(ranking="lgr", budget=left, seed=self.context.seed, **given)
        with connect(out.name) as target:
            description = target.describe(self.records.candidates)
            self._service = self._service or description
            if (endpoint := step.endpoint) not in description.endpoints:
                raise _RuledOut(f"the service keeps its {endpoint} endpoint closed")
            models = References.load(
                references, description.disclosure, None, Workers(progress=self.progress)
            )
            plan = Plan(settings, replace(self.context, references=models), description)
            if (
                plan.allowance is not None
                and plan.allowance < plan.price.setup + plan.price.maximum
            ):
                raise _RuledOut("the budget or the quota was spent")
            return execute(plan, target, out, self.progress)

    def _references(self) -> str:
        maker, count = self.maker, 2 * self.pairs
        if isinstance(maker, Recipe):
            return f"{count} references of the built-in architecture {maker.arch}"
        how = "cloned from" if maker.recipe.kind == "like" else "trained by"
        return f"{count} references {how} {maker.recipe.name}{maker.remark}"

    def _provenance(self, references: ReferenceFolder) -> dict[str, Any]:
        return {
            **self.sources,
            "model fingerprint": self.description.fingerprint,
            "records fingerprint": self.records.candidates.fingerprint,
            "references fingerprint": references.manifest.made_from,
            "seed": self.context.seed,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": ", ".join(
                [*(f"{n} {version(n)}" for n in _LIBRARIES), f"Python {platform.python_version()}"]
            ),
        }


class _RuledOut(Exception):
    """A run that the service's settings or the budget rule out."""
