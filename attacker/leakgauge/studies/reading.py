"""Read a study file, and refuse a mistake in it before anything is trained."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import limits

from leakgauge.common.quantities import parse_rate
from leakgauge.common.service_process import check_config
from leakgauge.methods import make_method
from leakgauge.rankings import RANKINGS
from leakgauge.studies.artifacts import recipe_of
from leakgauge.studies.file import AXES, MATCHED, NONE, Experiment, Limit, Size, Study, Variant
from leakgauge.studies.measures import Uses, is_live, parse_measure
from leakgauge_models.common import LeakgaugeError, choose
from leakgauge_models.common.storage import write_text
from leakgauge_models.data import beside, load_data
from leakgauge_models.inputs import Disguise
from leakgauge_models.training.recipe import PRESETS


def read_study(
    path: Path, only: Sequence[str] = (), data: str | None = None, auxiliary: str | None = None
) -> Study:
    """Reads and checks a study. `only`, `data` and `auxiliary` are as for `leakgauge.study`."""
    study = _with_paths_from(path.parent, Study.read(path))
    if data:
        # Other data does not go with the file's auxiliary data.
        study = study.model_copy(update={"data": data, "auxiliary": None})
    if auxiliary:
        study = study.model_copy(update={"auxiliary": auxiliary})
    study = study.model_copy(update={"experiments": _chosen(study, only)})

    _check_watching(study, path)
    for name, variant in study.variants.items():
        with _mistakes_in(f"{path}, variant {name!r}"):
            _check_variant(study, variant)
    for name in study.models:
        with _mistakes_in(f"{path}, model {name!r}"):
            _check_model(study, name)
    for name, limit in study.limits.items():
        with _mistakes_in(f"{path}, limit {name!r}"):
            _check_limit(limit)
    for experiment in study.experiments:
        with _mistakes_in(f"{path}, {experiment.title!r}"):
            _check_names(study, experiment)
            _check_combination(study, experiment)
    return study


def _with_paths_from(folder: Path, study: Study) -> Study:
    """The study with each file that it names looked for in `folder`."""

    def located(source: str | None) -> str | None:
        return beside(folder, source) if source else source

    def with_located_data(monitor: dict[str, Any]) -> dict[str, Any]:
        source = monitor.get("ordinary_data")
        return monitor | {"ordinary_data": located(source)} if isinstance(source, str) else monitor

    changes = {
        "data": located(study.data),
        "auxiliary": located(study.auxiliary),
        "monitor": with_located_data(study.monitor),
        "models": {
            name: model.changed(data=located(model.data), auxiliary=located(model.auxiliary))
            for name, model in study.models.items()
        },
        "defences": {
            name: defence.changed(monitor=with_located_data(defence.monitor))
            for name, defence in study.defences.items()
        },
        "variants": {
            name: variant.changed(cover=located(variant.cover))
            for name, variant in study.variants.items()
        },
    }
    return study.model_copy(update=changes)


def _check_watching(study: Study, path: Path) -> None:
    """Has the service check each defence's monitor and enforcement."""
    checked = set()
    for defence in (NONE, *study.defences):
        tables = study.watching(defence)
        risk = tables["monitor"].pop("risk", False)
        if not isinstance(risk, bool):
            raise LeakgaugeError(
                f"{path}: a study trains the references for monitor.risk, so write risk = true."
            )
        if risk:
            tables["monitor"]["risk"] = "."  # the service checks only that it is a path
        # TOML has dates, which JSON lacks and no key takes.
        text = json.dumps(tables, default=str)
        if text in checked or not any(tables.values()):
            continue
        checked.add(text)
        with TemporaryDirectory() as scratch:
            file = Path(scratch, "service.json")
            write_text(file, text)
            try:
                check_config(file)
            except LeakgaugeError as error:
                raise LeakgaugeError(str(error).replace(str(file), str(path))) from None
        if "clients" in tables["enforce"]:
            raise LeakgaugeError(f"{path}: a study names its own clients, so omit enforce.clients.")
        if ordinary := tables["monitor"].get("ordinary_data"):
            with _mistakes_in(f"{path}, monitor.ordinary_data"):
                load_data(ordinary, study.table.model_copy(update={"id": None}))


def _check_variant(study: Study, variant: Variant) -> None:
    if variant.disguise:
        Disguise.parse(variant.disguise)
    if variant.cover:
        load_data(variant.cover, study.table)


def _chosen(study: Study, only: Sequence[str]) -> tuple[Experiment, ...]:
    """The experiments whose titles begin with one of `only`. "Table 1" does not take "Table 10"."""
    if not only:
        return study.experiments

    def matches(experiment: Experiment, start: str) -> bool:
        title = experiment.title.lower()
        return title.startswith(start.lower()) and not title[len(start) :][:1].isdigit()

    for start in only:
        if not any(matches(experiment, start) for experiment in study.experiments):
            titles = "; ".join(experiment.title for experiment in study.experiments)
            raise LeakgaugeError(f"No experiment's title begins {start!r}. They are: {titles}.")
    return tuple(
        experiment
        for experiment in study.experiments
        if any(matches(experiment, start) for start in only)
    )


@contextmanager
def _mistakes_in(place: str) -> Iterator[None]:
    """Begins the message of a mistake that the block finds with where it is."""
    try:
        yield
    except LeakgaugeError as error:
        raise LeakgaugeError(f"{place}: {error}") from None


def _check_model(study: Study, name: str) -> None:
    model = study.models[name]
    recipe_of(model)
    if model.subset is None:
        if (model.data or study.data) is None:
            raise LeakgaugeError("give it, or the study, some `data`.")
        return
    choose("ranking", model.subset.ranking, RANKINGS)
    Size.of(model.subset.size, 100)
    if choose("model", model.subset.of, study.models).subset is not None:
        raise LeakgaugeError("a subset cannot be taken of a subset.")


def _check_limit(limit: Limit) -> None:
    try:
        if limit.rate is not None and limits.parse(limit.rate).amount < 1:
            raise ValueError
    except ValueError:
        raise LeakgaugeError("write a rate such as 1000/hour.") from None


def _check_names(study: Study, experiment: Experiment) -> None:
    """Refuses a name, or a method's option, that is not known."""
    known = [
        ("model", experiment.targets, list(study.models)),
        ("defence", experiment.defences, [NONE, *study.defences]),
        ("limit", experiment.limits, [NONE, *study.limits]),
        ("ranker", experiment.rankers, [MATCHED, *PRESETS["standard"]]),
        ("ranking", experiment.rankings, list(RANKINGS)),
        ("column", experiment.columns, [*AXES, "metric"]),
    ]
    for kind, names, choices in known:
        for name in names:
            choose(kind, name, dict.fromkeys(choices))
    for variant in map(study.variant, experiment.methods):
        make_method(variant.method, variant.options, has_references=True)


def _check_combination(study: Study, experiment: Experiment) -> None:
    """Refuses settings that do not go together."""
    fpr = parse_rate(experiment.fpr, "fpr")
    measures = [parse_measure(metric, experiment) for metric in experiment.metrics]
    sizes = [Size.of(size, 100) for size in experiment.sizes]
    draws_by_truth = experiment.pool is not None or experiment.resamples > 1
    needs_threshold = any(measure.needs_threshold for measure in measures)

    if not measures and not experiment.best_attacker and experiment.plot in (None, "line"):
        raise LeakgaugeError("give `metrics`, or a `plot`.")
    if experiment.plot == "scatter" and len(study.axes(experiment)["method"]) != 2:
        raise LeakgaugeError("a scatter plot takes two methods.")
    if draws_by_truth and needs_threshold and "deployed" in experiment.protocols:
        raise LeakgaugeError(
            "`pool` and `resamples` use the truth, so thresholds need the paper protocol."
        )
    if is_live(experiment) and (
        "paper" in experiment.protocols
        or draws_by_truth
        or any(size.from_bottom for size in sizes)
        or any(measure.uses is Uses.WHOLE_RANKING for measure in measures)
        or any(measure.rate != fpr for measure in measures)
    ):
        raise LeakgaugeError(
            "alarms, limits and `tolerated` need the deployed protocol, the top of the ranking, "
            "one `fpr`, and no `pool`, `resamples`, TAPC or MQB."
        )
    if "effect" in experiment.metrics and experiment.tolerated is None:
        raise LeakgaugeError("`effect` needs `tolerated`.")
