"""leakgauge.rank."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakgauge.common.entry_points import entry_point
from leakgauge.rankings import BASE_LOSS, RANKINGS, ranked
from leakgauge.references import References, Workers, build_references
from leakgauge.references.folder import RANKING_FILE
from leakgauge.references.pretrained import PretrainedModel
from leakgauge_models.common import LeakgaugeError, choose, gather, write_csv
from leakgauge_models.data import TableOptions, load_auxiliary, load_data
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import TrainerChoice


@entry_point
def rank(
    data: Path | str,
    *,
    out: Path | str,
    arch: str | None = None,
    preset: str | None = None,
    recipe: Path | str | None = None,
    epochs: int | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    like: Path | str | None = None,
    trainer: str | None = None,
    base: Path | str | None = None,
    model_options: Mapping[str, Any] | None = None,
    auxiliary: Path | str | None = None,
    label: str | None = None,
    id: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    pairs: int | None = None,
    ranking: str = "lgr",
    seed: int = 0,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Path:
    """Trains references, ranks the candidates in ranking.csv, and returns the folder.

    Args:
        data: The candidates: a data set's name, a table, an .npz file or an image folder.
        out: The folder to write, or to add to.
        arch: Train references of this built-in architecture.
        preset: The recipe for `arch`: standard or well-generalised.
        recipe: A recipe file, in place of `arch`.
        epochs: In place of the recipe's.
        epsilon: Train by DP-SGD, to this ε.
        delta: The δ that goes with it. By default 1e-5.
        like: Clone this model file, or the result of module:function.
        trainer: Train references with module:function, which is given (x, y).
        base: Fine-tune references from this Hugging Face text model.
        model_options: How to load and call the model of `like`, `trainer` or `base`.
        auxiliary: Records that are not candidates, which some methods need.
        label: A table's column of labels.
        id: A table's column of ids.
        table_options: `input`, `text`, `missing` and `decimal`, for reading tables.
        encoding: That of text files with no byte-order mark, such as windows-1252.
        pairs: Pairs of references. By default 8, or as many as `out` has.
        ranking: lgr, lt-iqr, loss, in-loss, out-loss, base-loss or random.
        seed: Decides every random choice.
        workers: Processes that train. By default one a core, or one a GPU.
        cluster: The address of a Dask scheduler to train on.
        progress: Show progress on standard error.
    """
    choose("ranking", ranking, RANKINGS)
    choice, options = gather(TrainerChoice, locals()), ModelOptions.checked(model_options or {})
    if ranking == BASE_LOSS and base is None:
        raise LeakgaugeError(f"The ranking {BASE_LOSS} needs --base.")
    is_tuned = base is not None and choice.trainer is None
    chosen = choice.fine_tuner(str(base), options) if is_tuned else choice.resolve(options)
    table = TableOptions.of(label, id, table_options, encoding)
    pool = Workers(workers, cluster, progress)
    candidates = load_data(data, table, chosen.schema)
    others = load_auxiliary(auxiliary, data, candidates, table)
    folder = build_references(Path(out), candidates, others, chosen, pairs, seed, pool)
    models = References.load(folder, workers=pool)
    models = models.with_base(
        PretrainedModel.of(base, options, models.models[0].spec, candidates, progress, folder)
    )
    order, scores = ranked(ranking, models, len(candidates), seed)
    columns = candidates.ids[order].tolist(), range(1, len(order) + 1), scores[order].tolist()
    write_csv(folder.path / RANKING_FILE, ["id", "rank", "score"], zip(*columns, strict=True))
    return folder.path
