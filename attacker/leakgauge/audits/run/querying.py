"""An audit's runs against its model, within one budget."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leakgauge.audits import folder
from leakgauge.audits.plan.audit_plan import AuditPlan
from leakgauge.audits.sources import Connect
from leakgauge.methods import make_method
from leakgauge.rankings import RANDOM
from leakgauge.references import ReferenceFolder, References, Workers
from leakgauge.runs.folder import JOURNAL_FILE, Run, finished_run
from leakgauge.runs.plan import Plan, RunSettings
from leakgauge.runs.runner import Runner
from leakgauge.targets import Description, Journal, ReplyCache, Target
from leakgauge.targets.errors import Blocked, ModelChanged, TargetFailed
from leakgauge.targets.recheck import Recheck
from leakgauge_models.common import LeakgaugeError, say

BUDGET_SPENT, _QUOTA_SPENT = "the budget was spent", "the quota was spent"


class RunQueue:
    """Makes the planned runs in order. Those that an interrupted audit finished are kept."""

    def __init__(
        self, plan: AuditPlan, connect: Connect, client: Callable[[str], str], recheck: Recheck
    ) -> None:
        self._plan, self._connect, self._client, self._recheck = plan, connect, client, recheck
        self._out, self._progress = plan.settings.out / folder.RUNS, plan.settings.progress
        self._planned = plan.runs | plan.careful
        self.runs: dict[str, Run] = {}
        self.spent = 0

    def make(self, name: str, references: ReferenceFolder | None, budget: int | None) -> None:
        """Makes one run, or notes why not. `budget` is for all the runs together."""
        planned, left_out = self._planned[name], self._plan.left_out
        follows = self._followed(name)
        shared = _charged(follows) if follows else 0
        allowed = None if budget is None else max(0, budget - self.spent) + shared
        client = (follows and follows._manifest.target.client) or self._client(name)
        said = None
        if planned.borrows:
            lender = self.runs.get(planned.borrows)
            if lender is None:
                left_out[name] = left_out[planned.borrows]
                return
            if lender.unscored:
                by_budget = lender._manifest.stopped_by == "budget"
                left_out[name] = BUDGET_SPENT if by_budget else _QUOTA_SPENT
                return
            allowed = None
        try:
            with self._connect(client) as target:
                said = target.describe(self._plan.records.candidates)
                run = self._finished(name) or self._run(name, references, allowed, target, said)
        except _RuledOut as reason:
            left_out[name] = str(reason)
        except ModelChanged:
            raise
        except Blocked:
            if not self.runs:
                raise
            left_out[name] = "the service had blocked this client"
        except LeakgaugeError as error:
            # A search may fail where one-query methods work, as on an integer that is a category.
            is_outage = said is None or (isinstance(error, TargetFailed) and error.is_outage)
            is_fixed = planned.price.minimum == planned.price.maximum
            if is_outage or not self.runs or (is_fixed and name not in self._plan.careful):
                raise
            say(f"{name} was not run: {str(error).splitlines()[0]}", self._progress)
            failed = "be given altered records" if is_fixed else "be searched"
            left_out[name] = f"the model or its references could not {failed}"
            self.spent += int(self._plan.new_queries(name)[1])
        else:
            new = 0 if planned.borrows else _charged(run) - shared
            self.runs[name], self.spent = run, self.spent + new
            of_them = f", {new:,} of them new" if follows or planned.borrows else ""
            say(f"{name}: {run.cost.queries:,} queries{of_them}", self._progress)
        Journal(self._out / name / JOURNAL_FILE).remove()

    def _finished(self, name: str) -> Run | None:
        """A run that need not be made again."""
        # The audit's own service has forgotten its counts since, so no run can go on from it there.
        plan, chain = self._plan, [name]
        for other, run in plan.runs.items():
            chain += [other] * (run.follows in chain)
        longer = (each for each in chain[1:] if plan.new_queries(each)[0])
        if plan.is_live or all(finished_run(self._out / each) for each in longer):
            return finished_run(self._out / name)
        return None

    def _followed(self, name: str) -> Run | None:
        """The latest run that was made and whose queries begin this one's."""
        earlier = self._planned[name].follows
        return None if earlier is None else self.runs.get(earlier) or self._followed(earlier)

    def _run(
        self,
        name: str,
        stored: ReferenceFolder | None,
        budget: int | None,
        to: Target,
        said: Description,
    ) -> Run:
        audit, planned, out = self._plan, self._planned[name], self._out / name
        ranking = "lgr" if stored else RANDOM
        settings = RunSettings(
            method=planned.method, top=planned.top, ranking=ranking, budget=budget
        )
        settings = settings.changed(
            fpr=audit.settings.fpr, seed=audit.settings.seed, **planned.tactics.tactics
        )
        if planned.endpoint not in said.endpoints:
            raise _RuledOut(f"the service keeps its {planned.endpoint} endpoint closed")
        if (follows := self._followed(name)) and said.quota_remaining is not None:
            said = replace(said, quota_remaining=said.quota_remaining + _charged(follows))
        if planned.borrows:
            said = replace(said, quota_remaining=None)
        workers = Workers(progress=self._progress)
        models = References.load(stored, said.disclosure, None, workers) if stored else References()
        models = models.with_base(audit.base)
        needs = make_method(planned.method, {}, bool(models)).needs()
        if needs.gradients and not models.have_gradients:
            raise _RuledOut("the references have no gradients")
        if needs.non_members:
            # References would be rehearsed with the model's non-members as their own.
            settings = settings.changed(rehearsals=0)
        cover = audit.context.candidates.take(audit.non_members.judging)
        plan = Plan(settings, replace(audit.context, references=models), said, cover=cover)
        if name in audit.careful:
            rows = plan.selection()
            plan.rows = rows[~np.isin(rows, audit.non_members.calibrating)]
        if planned.borrows:
            plan.cache = ReplyCache(said, charged=True).read_run(self.runs[planned.borrows].path)
        needed = settings.stride * (plan.price.setup + plan.price.maximum)
        is_begun = (out / JOURNAL_FILE).exists()
        for earlier in self.runs.values() if follows else ():
            if earlier._manifest.settings.method == planned.method:
                needed = _charged(earlier) + 1  # or it would only repeat that run
        if plan.allowance is not None and plan.allowance < needed and not is_begun:
            raise _RuledOut(BUDGET_SPENT if plan.allowance == budget else _QUOTA_SPENT)
        runner = Runner(self._progress, resumable=audit.is_live, recheck=self._recheck)
        return runner.run(plan, to, out, follows)


def _charged(run: Run) -> int:
    return run.cost.queries + run.cost.unconfirmed_queries


class _RuledOut(Exception):
    """A run that the service's settings or the budget rule out."""
