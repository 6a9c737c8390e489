"""leakgauge.rank."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakgauge.common.entry_points import entry_point
from leakgauge.rankings import BASE_LOSS, RANKINGS, ranked
from leakgauge.references import References, Workers, build_references
from leakgauge.references.folder import RANKING_FILE
from leakgauge.references.pretrained import PretrainedModel
from leakgauge_models.common import LeakgaugeError, choose, stage, write_csv
from leakgauge_models.data import Dataset, TableOptions, load_auxiliary, load_data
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
    task: str | None = None,
    model_options: Mapping[str, Any] | None = None,
    auxiliary: Path | str | None = None,
    label: str | None = None,
    id: str | None = None,
    input: str | None = None,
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
        task: classification, regression or language-model, where that is not clear.
        model_options: How to load and call the model of `like`, `trainer` or `base`.
        auxiliary: Records that are not candidates, which some methods need.
        label: A table's column of labels.
        id: A table's column of ids.
        input: Its column of free text, where that is the model's whole input.
        table_options: `text`, `missing` and `decimal`, for reading tables.
        encoding: That of text files with no byte-order mark, such as windows-1252.
        pairs: Pairs of references. By default 8, or as many as `out` has.
        ranking: lgr, lt-iqr, loss, in-loss, out-loss, base-loss or random.
        seed: Decides every random choice.
        workers: Processes that train. By default one a core, or one a GPU.
        cluster: The address of a Dask scheduler to train on.
        progress: Show progress on standard error.
    """
    choose("ranking", ranking, RANKINGS)
    if ranking == BASE_LOSS and base is None:
        raise LeakgaugeError(f"The ranking {BASE_LOSS} needs --base.")
    choice = TrainerChoice(
        arch=arch,
        preset=preset,
        recipe=recipe,
        epochs=epochs,
        like=like,
        trainer=trainer,
        epsilon=epsilon,
        delta=delta,
    )
    options = ModelOptions.checked(model_options or {}).changed(task=task)
    table = TableOptions.of(label, id, table_options, encoding).changed(input=input)
    pool = Workers(count=workers, cluster=cluster, progress=progress)

    with stage("Reading the records and the recipe", progress):
        if base is not None and trainer is None:
            chosen = choice.fine_tuner(str(base), options)
        else:
            chosen = choice.resolve(options)
        candidates = load_data(data, table, chosen.schema)
        others = load_auxiliary(auxiliary, data, candidates, table)
    folder = build_references(Path(out), candidates, others, chosen, pairs, seed, pool)
    references = References.load(folder, workers=pool)
    spec = references.models[0].spec
    pretrained = PretrainedModel.of(base, options, spec, candidates, progress, folder)
    with stage("Ranking", progress):
        _write_ranking(ranking, references.with_base(pretrained), candidates, seed)
    return folder.path


def _write_ranking(ranking: str, references: References, candidates: Dataset, seed: int) -> None:
    order, scores = ranked(ranking, references, len(candidates), seed)
    ranks = range(1, len(order) + 1)
    rows = zip(candidates.ids[order].tolist(), ranks, scores[order].tolist(), strict=True)
    write_csv(references.folder.path / RANKING_FILE, ["id", "rank", "score"], rows)
