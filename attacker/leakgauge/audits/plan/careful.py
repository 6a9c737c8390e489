"""The careful attackers, who try to get past the monitor and the block of a served model."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from leakgauge.audits.plan.needs import unmet_need
from leakgauge.audits.plan.runs import PlannedRun
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.methods import make_method
from leakgauge.methods.base import Needs, QueryCost
from leakgauge.runs.tactics import Tactics
from leakgauge_models.common import Array
from leakgauge_models.inputs import Disguise

MIN_NON_MEMBERS = 200  # with fewer, none can be spared to calibrate the monitor
MAX_PROBED = 500
_MIN_CALIBRATING, _MAX_CALIBRATING = 120, 2000
CRAFTED = "careful-crafted"
_BLIND_EVASIONS = {
    "careful-light-disguise": Tactics(disguise="noise=0.05"),
    "careful-heavy-disguise": Tactics(disguise="noise=0.3"),
    "careful-cover": Tactics(cover_ratio=99),
}


def careful_runs(
    setup: AuditSetup, other_runs: Collection[str], ranked: int, repeats: int
) -> dict[str, PlannedRun]:
    """Plans the runs that test the monitor. They are no part of the finding.

    Each scores the top `ranked` records. `repeats` is how many it takes to average noise away.
    """
    if not _tests_monitor(setup):
        return {}
    top = min(ranked, MAX_PROBED)
    runs = {"careful-plain": _careful_run("lira", top, Tactics())}
    if not setup.source.is_heavy:
        # The aimed ones go first, so that a budget which runs out has paid for the best test.
        for name, tactics in (_aimed_evasions(setup) | _BLIND_EVASIONS).items():
            runs[name] = _careful_run("lira", top, tactics)
    if repeats > 1:
        runs["careful-repeats"] = _careful_run("lira", top, Tactics(repeats=repeats))
    if "label-probe" in other_runs:
        runs["careful-label-probe"] = _careful_run("label-probe", top, Tactics())
    return runs


def careful_disguises(setup: AuditSetup) -> list[Disguise]:
    """Gives those runs' blind disguises, under which a reference can answer once it is trained."""
    if not _tests_monitor(setup) or setup.source.is_heavy:
        return []
    return [tactics.steps for tactics in _BLIND_EVASIONS.values() if tactics.disguise]


def can_be_aimed(setup: AuditSetup) -> bool:
    """Whether records of this kind have disguises that are aimed at the monitor."""
    return "crafted" in setup.records.candidates.kind.disguises


def _aimed_evasions(setup: AuditSetup) -> dict[str, Tactics]:
    if not can_be_aimed(setup):
        return {}
    crafted = "crafted"
    # An attacker can find out a radius that the owner has chosen, so it is given it.
    if radius := (setup.policy or {}).get("monitor", {}).get("match_radius"):
        crafted += f",radius={radius}"
    return {CRAFTED: Tactics(disguise=crafted), "careful-blend": Tactics(disguise="blend=0.5")}


def _tests_monitor(setup: AuditSetup) -> bool:
    if setup.policy is None or unmet_need(setup, Needs(references=True)):
        return False
    return not setup.options.methods or "enforce" in setup.policy


def _careful_run(method: str, top: int, tactics: Tactics) -> PlannedRun:
    return PlannedRun(
        method=method,
        endpoint=make_method(method, {}, has_references=True).needs().endpoint,
        top=top,
        price=QueryCost(tactics.stride, tactics.stride),
        tactics=tactics,
    )


def block_settings(setup: AuditSetup) -> dict[str, Any]:
    """Gives the [enforce] settings that the careful attackers meet. They are empty for no block.

    They are the owner's, if she chose any rule. Otherwise the block is that on training records.
    """
    policy = setup.policy or {}
    settings = dict(policy.get("enforce", {}))
    settings.pop("clients", None)
    settings.pop("dry_run", None)  # the block is tested as it would be once it is on
    chose_rules = any(name != "epsilon" for name in settings)
    if not chose_rules:
        is_watched = policy.get("monitor", {}).get("training_records", True)
        settings = {"training_records": bool(is_watched), **settings}
    if settings.get("training_records") or settings.get("near_duplicates"):
        return settings
    return {}


def is_dry_run(setup: AuditSetup) -> bool:
    """Whether the owner's settings only mark the clients that the block would stop."""
    return bool((setup.policy or {}).get("enforce", {}).get("dry_run"))


class NonMemberSplit(NamedTuple):
    """The non-members' rows, split so that no record both calibrates and judges the monitor."""

    calibrating: Array
    judging: Array


def split_non_members(setup: AuditSetup) -> NonMemberSplit:
    """Sets a third of the non-members aside, where the monitor has no ordinary data of its own."""
    rows = np.flatnonzero(~setup.records.member)
    policy = setup.policy
    needs_data = policy is not None and not policy.get("monitor", {}).get("ordinary_data")
    if not needs_data or len(rows) < MIN_NON_MEMBERS:
        return NonMemberSplit(calibrating=rows[:0], judging=rows)
    units = setup.records.units.of_record[rows]
    count = np.clip(len(rows) // 3, _MIN_CALIBRATING, _MAX_CALIBRATING)
    is_calibrating = units < np.sort(units)[count]  # whole persons, who are in a random order
    return NonMemberSplit(calibrating=rows[is_calibrating], judging=rows[~is_calibrating])
