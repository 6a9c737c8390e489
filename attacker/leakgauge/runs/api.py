"""rank, attack and estimate. Arguments are the flags of the same names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leakgauge.common.entry_points import entry_point
from leakgauge.common.quantities import parse_rate
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext
from leakgauge.rankings import RANDOM, RANKINGS, ranked
from leakgauge.references.building import build_references
from leakgauge.references.folder import RANKING_FILE, ReferenceFolder
from leakgauge.references.reference_set import References
from leakgauge.references.trainer_choice import choose_maker
from leakgauge.references.workers import Workers
from leakgauge.runs.folder import Run
from leakgauge.runs.journal import execute_resumably
from leakgauge.runs.plan import Estimate, Plan, RunSettings
from leakgauge.targets.base import Target
from leakgauge.targets.remote.transports import connected
from leakgauge_models.common import LeakgaugeError, choose
from leakgauge_models.common.spreadsheets import write_csv
from leakgauge_models.data import load_auxiliary, load_data
from leakgauge_models.data.table_options import TableOptions
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.training.trainers import Trainer

Where = Path | str


@entry_point
def rank(
    data: Where,
    *,
    out: Where,
    arch: str | None = None,
    preset: str | None = None,
    recipe: Where | None = None,
    epochs: int | None = None,
    like: Where | None = None,
    trainer: str | None = None,
    model_options: Mapping[str, Any] | None = None,
    auxiliary: Where | None = None,
    label: str | None = None,
    id: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    pairs: int | None = None,
    ranking: str = "lgr",
    seed: int = 0,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Path:
    """Train references into the folder `out`, write its ranking.csv, and return the folder."""
    choose("ranking", ranking, RANKINGS)
    reading = ModelOptions.checked(model_options or {})
    maker = choose_maker(arch, preset, recipe, epochs, like, trainer, reading)
    table = TableOptions.of(label, id, table_options)
    candidates = load_data(data, table, maker.schema if isinstance(maker, Trainer) else None)
    others = load_auxiliary(auxiliary, data, candidates, table)
    hands = Workers(workers, cluster, progress)
    folder = build_references(Path(out), candidates, others, maker, pairs, seed, hands)
    order, scores = ranked(ranking, References.load(folder, workers=hands), len(candidates), seed)
    columns = candidates.ids[order].tolist(), range(1, len(order) + 1), scores[order].tolist()
    write_csv(folder.path / RANKING_FILE, ["id", "rank", "score"], zip(*columns, strict=True))
    return folder.path


@entry_point
def attack(
    target: str | Target,
    *,
    method: str,
    out: Where,
    references: Where | None = None,
    data: Where | None = None,
    auxiliary: Where | None = None,
    label: str | None = None,
    id: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    ranking: str | None = None,
    ranking_references: Where | None = None,
    top: int | str | None = None,
    budget: int | None = None,
    stop_after: int | None = None,
    fpr: float | str = "0.1%",
    threshold: float | None = None,
    non_members: Where | None = None,
    reuse: Where | Sequence[Where] = (),
    rehearsals: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> Run:
    """Score the top of the ranking against `target`, and store the run in the folder `out`.

    `target` is "HOST:PORT", "HOST:PORT/NAME", a RemoteTarget, an InferenceTarget or a LocalTarget.
    """
    settings = {
        "method": method,
        "options": options or {},
        "ranking": ranking or ("lgr" if references or ranking_references else RANDOM),
        "top": top,
        "budget": budget,
        "stop_after": stop_after,
        "fpr": parse_rate(fpr),
        "threshold": threshold,
        "rehearsals": rehearsals,
        "seed": seed,
    }
    with connected(target) as opened:
        table = TableOptions.of(label, id, table_options)
        sources = references, data, auxiliary, ranking_references, non_members, table, reuse
        plan = _plan(opened, RunSettings.checked(settings), *sources, progress)
        return execute_resumably(plan, opened, Path(out), overwrite, progress)


@entry_point
def estimate(
    target: str | Target,
    *,
    method: str,
    references: Where | None = None,
    data: Where | None = None,
    auxiliary: Where | None = None,
    label: str | None = None,
    id: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    ranking: str | None = None,
    ranking_references: Where | None = None,
    top: int | str | None = None,
    budget: int | None = None,
    stop_after: int | None = None,
    threshold: float | None = None,
    non_members: Where | None = None,
    reuse: Where | Sequence[Where] = (),
) -> Estimate:
    """What `attack` would cost. The target is asked to describe itself, and is sent no query."""
    settings: dict[str, Any] = {
        "method": method,
        "options": options or {},
        "ranking": ranking or RANDOM,
        "top": top,
        "budget": budget,
        "stop_after": stop_after,
        "threshold": threshold,
    }
    with connected(target) as opened:
        table = TableOptions.of(label, id, table_options)
        sources = references, data, auxiliary, ranking_references, non_members, table, reuse
        return _plan(opened, RunSettings.checked(settings), *sources, False).estimate()


def _plan(
    target: Target,
    settings: RunSettings,
    references: Where | None,
    data: Where | None,
    auxiliary: Where | None,
    ranking_references: Where | None,
    non_members: Where | None,
    table: TableOptions,
    reuse: Where | Sequence[Where],
    progress: bool,
) -> Plan:
    make_method(settings.method, settings.options, references is not None)
    if (references is None) == (data is None):
        raise LeakgaugeError("Give either --references REFS or --data DATA.")
    if references is not None and auxiliary is not None:
        raise LeakgaugeError("With --references, give --auxiliary to `leakgauge rank` instead.")
    if references is not None:
        folder = ReferenceFolder(Path(references))
        candidates, others = folder.candidates, folder.auxiliary
    else:
        assert data is not None
        candidates = load_data(data, table)
        others = load_auxiliary(auxiliary, data, candidates, table)
    description = target.describe(candidates)

    def loaded(stored: ReferenceFolder) -> References:
        return References.load(stored, description.disclosure, None, Workers(progress=progress))

    models = None if references is None else loaded(folder)
    rankers = loaded(ReferenceFolder(Path(ranking_references))) if ranking_references else None
    known = None if non_members is None else load_auxiliary(non_members, "", candidates, table)
    context = AttackContext(candidates, others, models, settings.seed)
    earlier = [reuse] if isinstance(reuse, Path | str) else reuse
    return Plan(settings, context, description, rankers, known, [*map(Path, earlier)])
