"""The disguise `crafted`: the way out of the monitor's radius that the references notice least.

Each of several moves takes a record just out of its radius. A few references, called guides, are
run on the results. The move that changes their signals least keeps the gap between IN and OUT.
The search needs no gradient, so it serves any model.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leakgauge.methods.base import spread
from leakgauge.references import References
from leakgauge.references.caching import read_cached, write_cached
from leakgauge.references.reference import Reference
from leakgauge.runs.aimed.imitation import ImitatedMonitor
from leakgauge_models.common import Array, LeakgaugeError, progress_bar, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.alterations import Change
from leakgauge_models.tasks import Disclosure

_MAX_GUIDES = 4
_NEIGHBOURS_TRIED = 12
_HALVINGS = 5  # of the interval in which the shortest way out lies
_MAX_MOVES = 12  # that every record tries. Where there are more, a sample of records picks them
_SAMPLE = 100
_VALUES_AT_ONCE = 2**23


class _Trials(NamedTuple):
    """Some records after each of some moves. The arrays begin [moves, records]."""

    inputs: Array
    points: Array
    reach: Array  # the distance from the record, as a share of that which leaves its radius
    harm: Array  # the mean change in the guides' signals, or infinity if a guide refused the input


def guides_among(references: References) -> tuple[Reference, ...]:
    """The references to craft on: the last ones, from at most a third of the rounds or else one."""
    rounds = sorted({model.round for model in references.models})
    first_round = rounds[-max(1, len(rounds) // 3)]
    return tuple(model for model in references.models if model.round >= first_round)[-_MAX_GUIDES:]


def crafted(references: References, rows: Array, match_radius: float | None, seed: int) -> Dataset:
    """The candidates, with those at `rows` crafted. `match_radius` is the monitor's, if known.

    The result is kept in the REFS folder, so that a run which resumes sends the same records.
    """
    candidates = references.folder.candidates
    file = references.folder.derived_file("crafted", len(references), match_radius, seed, rows)
    kept = read_cached(file)
    if not kept:
        inputs = _Crafter(references, match_radius, seed).craft(rows, references.workers.progress)
        kept = {"inputs": candidates.kind.packed(inputs)}
        write_cached(file, kept)
    x = candidates.x.copy()
    x[rows] = candidates.kind.unpacked(kept["inputs"])
    return replace(candidates, x=x)


class _Crafter:
    """Searches for each record's move.

    Moves are numbered. The first ones each go towards one of the record's nearest ordinary
    records, and the others each change one column.
    """

    def __init__(self, references: References, match_radius: float | None, seed: int) -> None:
        guides = guides_among(references)
        self._candidates = references.folder.candidates
        self._models = [guide.load() for guide in guides]
        self._task = guides[0].task
        self._labels = guides[0].labels
        exact = tuple(Reference(guide.folder, guide.index, Disclosure()) for guide in guides)
        self._limit = References(exact).signal_limit
        self._monitor = ImitatedMonitor(self._candidates, seed)
        self._radii = self._monitor.radii(int(guides[0].trained.sum()), match_radius)
        self._column_changes = self._monitor.alterations.column_changes()

    def craft(self, rows: Array, progress: bool) -> Array:
        """Gives the crafted inputs of these candidates, as a Dataset holds them."""
        moves: Sequence[int] = range(_NEIGHBOURS_TRIED + len(self._column_changes))
        parts = []
        with progress_bar("Crafting the disguise", len(rows), progress) as advance:
            if len(moves) > _MAX_MOVES:
                moves = self._most_useful(rows[spread(len(rows), _SAMPLE)], moves)
            for part in self._parts(rows, moves):
                best = self._best(self._trials(part, moves))
                parts.append(self._monitor.alterations.stored(best))
                advance(len(part))
        return np.concatenate(parts)

    def _parts(self, rows: Array, moves: Sequence[int]) -> list[Array]:
        values = len(rows) * len(moves) * self._candidates.x[0].size
        return np.array_split(rows, min(len(rows), math.ceil(values / _VALUES_AT_ONCE)))

    def _most_useful(self, rows: Array, moves: Sequence[int]) -> list[int]:
        """Picks moves one by one, each time that which most lowers the records' least cost."""
        by_part = [_costs(self._trials(part, moves)) for part in self._parts(rows, moves)]
        costs = np.concatenate(by_part, axis=1)
        least = costs.max(axis=0)
        picked: list[int] = []
        for _ in range(_MAX_MOVES):
            totals = np.minimum(costs, least).sum(axis=1)
            totals[picked] = np.inf
            picked.append(int(totals.argmin()))
            least = np.minimum(least, costs[picked[-1]])
        return [moves[place] for place in picked]

    def _best(self, trials: _Trials) -> Array:
        """Each record's cheapest move that lands in no candidate's radius, or else its cheapest."""
        order = np.argsort(_costs(trials), axis=0, kind="stable")
        records = np.arange(order.shape[1])
        chosen, waiting = order[0].copy(), records
        for moves in order:
            tried = moves[waiting], waiting
            is_clear = ~self._monitor.matches(trials.points[tried], self._radii)
            is_clear &= np.isfinite(trials.harm[tried])
            chosen[waiting[is_clear]] = moves[waiting[is_clear]]
            waiting = waiting[~is_clear]
            if not len(waiting):
                break
        return np.asarray(trials.inputs[chosen, records])

    def _trials(self, rows: Array, moves: Sequence[int]) -> _Trials:
        monitor, inputs = self._monitor, self._candidates.inputs(rows)
        neighbours = monitor.most_similar(monitor.points[rows], _NEIGHBOURS_TRIED)
        moved = []
        for move in moves:
            if move < _NEIGHBOURS_TRIED:
                others = self._candidates.inputs(neighbours[:, move % neighbours.shape[1]])
                change = Change(partial(self._towards, others))
            else:
                change = self._column_changes[move - _NEIGHBOURS_TRIED]
            moved.append(self._just_outside(rows, inputs, change))
        points = np.stack([monitor.embed(each) for each in moved])
        return _Trials(np.stack(moved), points, self._reach(rows, points), self._harm(rows, moved))

    def _towards(self, others: Array, inputs: Array, shares: Array) -> Array:
        return self._monitor.alterations.blended_for_monitor(inputs, others, shares)

    def _just_outside(self, rows: Array, inputs: Array, change: Change) -> Array:
        """Changes each record as little as takes it out of its radius, or else in full."""
        too_little, enough = np.zeros(len(rows)), np.ones(len(rows))
        for _ in range(_HALVINGS if change.is_gradual else 0):
            shares = (too_little + enough) / 2
            is_out = self._reach(rows, self._monitor.embed(change.apply(inputs, shares))) >= 1
            enough = np.where(is_out, shares, enough)
            too_little = np.where(is_out, too_little, shares)
        return change.apply(inputs, enough)

    def _reach(self, rows: Array, points: Array) -> Array:
        distances = np.linalg.norm(points - self._monitor.points[rows], axis=-1)
        return np.asarray(distances / (self._monitor.alterations.margin * self._radii[rows]))

    def _harm(self, rows: Array, moved: list[Array]) -> Array:
        plain = self._candidates.inputs(rows)
        try:
            signals = self._signals(rows, [plain, *moved])
        except LeakgaugeError:
            # An encoder may refuse a number that is no code of its own. The other moves remain.
            signals = np.full((len(self._models), 1 + len(moved), len(rows)), np.inf)
            signals[:, :1] = self._signals(rows, [plain])
            for place, inputs in enumerate(moved, 1):
                with suppress(LeakgaugeError):
                    signals[:, [place]] = self._signals(rows, [inputs])
        return np.asarray(np.abs(signals[:, 1:] - signals[:, :1]).mean(axis=0))

    def _signals(self, rows: Array, versions: list[Array]) -> Array:
        """The guides' signals [guides, versions, rows] for versions of the records."""
        inputs, labels = np.concatenate(versions), np.tile(self._labels[rows], len(versions))
        exact, unused = Disclosure(), rng_for(0)
        signals = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of values that a model has never seen
            for model in self._models:
                replies = self._task.disclose(model.predict(inputs), exact, unused)
                signals.append(self._task.signal(replies, labels, exact))
        shape = len(signals), len(versions), len(rows)
        return np.asarray(np.reshape(signals, shape).clip(-self._limit, self._limit))


def _costs(trials: _Trials) -> Array:
    """Orders the moves [moves, records]: those that get out by their harm, and then the others."""
    is_refused = ~np.isfinite(trials.harm)
    worst = trials.harm[~is_refused].max(initial=0) + 1
    # Of the moves that stay inside, the longest may still leave the monitor's real radius.
    costs = np.where(trials.reach >= 1, trials.harm, worst * (2 - trials.reach))
    return np.where(is_refused, 3 * worst, costs)
