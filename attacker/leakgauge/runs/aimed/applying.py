"""Puts an aimed disguise on a run's records, for the target and the references alike."""

from dataclasses import replace

import numpy as np

from leakgauge.methods.base import AttackContext, spread
from leakgauge.rankings import ranked
from leakgauge.references import References
from leakgauge.references.folder import DisguisedFolder, ReferenceFolder
from leakgauge.runs.aimed.blending import Blender
from leakgauge.runs.aimed.crafting import crafted, guides_among
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.inputs import Disguise

# The candidates over which a method pools the references' variances.
_MIN_POOLED, _MAX_POOLED = 200, 10_000


def rows_in_play(ranking: str, rankers: References, count: int, seed: int) -> Array:
    """The top `count` of the ranking, as the run ranks them and as each rehearsal will."""
    sets = [rankers]
    if rankers.rounds > 1:
        one_of_each_round = {model.round: model for model in rankers.models}
        sets += [rankers.without_round_of(model) for model in one_of_each_round.values()]
    total = len(rankers.folder.candidates)
    tops = [ranked(ranking, each, total, seed)[0][: max(count, _MIN_POOLED)] for each in sets]
    return np.unique(np.concatenate(tops))


def aimed(
    context: AttackContext, disguise: Disguise, repeats: int, rows: Array | None
) -> AttackContext:
    """The context under the disguise. `rows` are the candidates in play, if not all are."""
    references, seed = context.references, context.seed
    context.candidates.kind.require_steps(disguise)
    if rows is None:
        rows = np.arange(len(context.candidates))
    if disguise.crafted:
        if not references:
            raise LeakgaugeError("--disguise crafted needs --references. Or try blend=0.5.")
        candidates = crafted(references, rows, disguise.radius or None, seed)
        context = replace(context, candidates=candidates)
        guiding = frozenset(guide.round for guide in guides_among(references))
        references = replace(references, guiding_rounds=guiding)
    else:
        blended = Blender(context.candidates, disguise.blend, seed).blended
        context = replace(
            context,
            candidates=blended(context.candidates),
            auxiliary=blended(context.auxiliary) if context.auxiliary else None,
            non_members=blended(context.non_members) if context.non_members else None,
        )
    if references:
        references = references.queried_on(_AimedFolder(references.folder, context, rows), repeats)
    return replace(context, references=references)


class _AimedFolder(DisguisedFolder):
    """The references under an aimed disguise, whose records have been altered already."""

    def __init__(self, folder: ReferenceFolder, altered: AttackContext, rows: Array) -> None:
        self.path = folder.path
        self.manifest = folder.manifest
        self.undisguised = folder
        self.candidates = altered.candidates
        self.auxiliary = altered.auxiliary
        self._rows = rows

    @property
    def pooled_rows(self) -> Array:
        return np.asarray(self._rows[spread(len(self._rows), _MAX_POOLED)])
