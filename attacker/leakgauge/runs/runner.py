"""The one runner of attack, study and audit: it ranks, sets a threshold, queries and stores."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from leakgauge.runs.folder import JOURNAL_FILE, RUN_FILES, Cost, Run, require_free, write_run
from leakgauge.runs.plan import Plan
from leakgauge.runs.scoring import score_rows
from leakgauge.runs.summary import summarise
from leakgauge.targets import BudgetedTarget, Journal, JournalHeader, ReplyCache
from leakgauge.targets.alarm_watch import AlarmWatch, awaits_an_alarm
from leakgauge.targets.base import TRAFFIC_COUNTS, Exposure, Target
from leakgauge.targets.client_pool import ClientPool, further_clients
from leakgauge.targets.errors import BLOCKED, Blocked, NotObserved
from leakgauge.targets.journal import JournalledTarget
from leakgauge.targets.recheck import Recheck
from leakgauge_models.common import Array, say
from leakgauge_models.common.ownership import keep_private

_TURNS = 4  # that each of several clients gets, at the least


@dataclass(frozen=True)
class Runner:
    """Carries out plans. Its caller holds the lock on the folders that it writes."""

    progress: bool = False
    resumable: bool = True  # whether it keeps a journal
    overwrite: bool = True  # whether another run in the folder may be replaced
    prechecked: bool = True  # whether the caller has checked the folder and the budget
    recheck: Recheck | None = None  # of the larger work that its runs are part of

    def run(self, plan: Plan, target: Target, out: Path, follows: Run | None = None) -> Run:
        """Runs the plan into `out`, going on from a journal there if it is the same plan's.

        A run that `follows` another begins with that one's queries, and sends only the rest, as
        the same client and under the same tag. The service's account then covers all of it.
        """
        if follows is not None:
            plan.cache = ReplyCache(plan.description, charged=True).read_run(follows.path)
            plan.notes.append(
                f"Its first {follows.cost.queries:,} replies were those of {follows.path.name}, "
                "whose cost and exposure count as its own."
            )
        journal, said = Journal(out / JOURNAL_FILE), plan.description
        others = further_clients(target, plan.settings.clients - 1)
        plan.resume_as_begun(journal.command if self.resumable else None)
        start = JournalHeader.of(said, plan.command, follows._manifest.id if follows else None)
        if not self.resumable:
            return self._execute(plan, [target, *others], out, start.tag, follows)
        if (earlier := journal.interrupted(start, self.overwrite)) is not None:
            say(f"Going on with the interrupted run in {out}.", self.progress)
            keep_private((out / name for name in RUN_FILES), out)
            start, plan.description = earlier, replace(said, quota_remaining=earlier.quota)
        else:
            if not self.prechecked:
                plan.require_affordable()
                require_free(out, self.overwrite)
            journal.create(start)
        with journal.wrap(target, said.spec.kind, self.recheck or plan.cache.recheck) as replayed:
            clients = [*map(replayed.beside, [target, *others])] if others else [replayed]
            run = self._execute(plan, clients, out, start.tag, follows)
        journal.remove()
        return run

    def _execute(
        self, plan: Plan, clients: Sequence[Target], out: Path, tag: str, follows: Run | None
    ) -> Run:
        """Queries and stores. A run that is cut short keeps what it has."""
        started, rows = time.perf_counter(), plan.selection()
        target, said, settings = clients[0], plan.description, plan.settings
        if clients[1:]:
            target = ClientPool(clients, said, _rows_a_turn(plan))
            said = target.describe()
        budgeted = BudgetedTarget(target, settings.budget, said)
        budgeted.traffic.run = tag
        if isinstance(clients[0], JournalledTarget):
            clients[0].guard(budgeted)
        if plan.is_paced:
            ask = partial(awaits_an_alarm, target, tag)
            if isinstance(clients[0], JournalledTarget):
                ask = partial(clients[0].remembered, ask)
            budgeted.watch, budgeted.overlaps = AlarmWatch(ask), not clients[1:]
        if follows is not None:
            _carry_over(follows.cost, budgeted)
        scoring = score_rows(plan, budgeted, rows, self.progress)
        if budgeted.failure is not None and budgeted.queries == 0:
            if lost := budgeted.unconfirmed:
                budgeted.failure.args = (
                    f"{budgeted.failure}\nUp to {lost:,} queries may have been charged.",
                )
            raise budgeted.failure
        if budgeted.cap_name == "block" and budgeted.queries == 0:
            raise Blocked(BLOCKED.format(said.client))
        done, costs = rows[: len(scoring.scored.scores)], scoring.costs
        columns = {"queries": costs.queries[done], "decided_at": costs.decided_at[done]}
        columns |= {"id": plan.context.candidates.ids[done], "score": scoring.scored.scores}
        columns |= {"tokens": costs.tokens[done]} if said.spec.is_language_model else {}
        exposure = _observed(plan, target, tag, follows, columns["id"])
        if follows and budgeted.queries == follows.cost.queries:
            exposure = exposure if isinstance(exposure, str) else follows.exposure or exposure
        elif (
            follows
            and (follows.cost.queries - follows.cost.recheck_queries) % plan.description.batch_rows
        ):
            # Alone, the run would not have split a request where the one before it ended.
            budgeted.traffic.requests -= 1
            if isinstance(exposure, Exposure):
                exposure = exposure.changed(requests=exposure.requests - 1)
        manifest = summarise(plan, budgeted, rows, scoring, exposure, started)
        (plan.cache if settings.repeats == 1 else ReplyCache(said)).write_run(out)
        run = write_run(out, manifest, columns, scoring.scored.outcomes)
        if budgeted.failure is not None:
            kept = f"The {len(done):,} records scored are in {out}."
            goes_on = " The same command goes on from there." * self.resumable
            budgeted.failure.args = (f"{budgeted.failure}\n{kept}{goes_on}",)
            raise budgeted.failure
        return run


def _rows_a_turn(plan: Plan) -> int:
    """Small enough that the clients share the run evenly, and each repeat goes to another."""
    if (settings := plan.settings).repeats > 1:
        return 1 + settings.cover_ratio
    return math.ceil(plan.count * settings.stride / settings.clients / _TURNS) or 1


def _carry_over(cost: Cost, target: BudgetedTarget) -> None:
    """Starts a run's counts from those of the run that it follows."""
    vars(target.traffic).update(cost.model_dump(include=set(TRAFFIC_COUNTS)))
    target.traffic.seconds_reused, target.unconfirmed = cost.seconds, cost.unconfirmed_queries
    target.charge_recheck(cost.recheck_queries, 0)


def _observed(
    plan: Plan, target: Target, tag: str, follows: Run | None, ids: Array
) -> Exposure | str:
    """The service's account of the run, or the reason why there is none."""
    is_whole = not (plan.cache.charged and plan.cache.reused)
    if not (np.array_equal(follows.ids, ids[: len(follows.ids)]) if follows else is_whole):
        return "stored replies were reused, so the service saw only part of the run"
    try:
        return target.exposure(tag)
    except NotObserved as reason:
        return str(reason)
