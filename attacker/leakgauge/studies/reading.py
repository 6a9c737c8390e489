"""Read a study file, and refuse a mistake in it before anything is trained."""

import json
from collections.abc import Callable, Sequence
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
    study = Study.read(path)

    def located(source: str | None) -> str | None:
        return source and beside(path.parent, source)

    models = {
        name: model.changed(data=located(model.data), auxiliary=located(model.auxiliary))
        for name, model in study.models.items()
    }
    # Other data does not go with the file's auxiliary data.
    auxiliary = auxiliary or (None if data else located(study.auxiliary))
    changes: dict[str, Any] = {
        "data": data or located(study.data),
        "auxiliary": auxiliary,
        "models": models,
    }

    def with_data(monitor: dict[str, Any]) -> dict[str, Any]:
        given = monitor.get("ordinary_data")
        return monitor | {"ordinary_data": located(given)} if isinstance(given, str) else monitor

    changes["monitor"] = with_data(study.monitor)
    changes["defences"] = {
        n: d.changed(monitor=with_data(d.monitor)) for n, d in study.defences.items()
    }
    changes["variants"] = {n: v.changed(cover=located(v.cover)) for n, v in study.variants.items()}
    study = study.model_copy(update={**changes, "experiments": _chosen(study, only)})
    _check_watching(study, path)
    for name, variant in study.variants.items():
        _naming(f"{path}, variant {name!r}", _check_variant, study, variant)
    for name in study.models:
        _naming(f"{path}, model {name!r}", _check_model, study, name)
    for name, limit in study.limits.items():
        _naming(f"{path}, limit {name!r}", _check_limit, limit)
    for experiment in study.experiments:
        _naming(f"{path}, {experiment.title!r}", _check_experiment, study, experiment)
    return study


def _check_watching(study: Study, path: Path) -> None:
    """Has the service check each defence's monitor and enforcement."""
    watching = [each for each in map(study.watching, [NONE, *study.defences]) if any(each.values())]
    # TOML has dates, which JSON lacks and no key takes.
    for text, tables in {json.dumps(each, default=str): each for each in watching}.items():
        with TemporaryDirectory() as scratch:
            write_text(file := Path(scratch, "service.json"), text)
            try:
                check_config(file)
            except LeakgaugeError as error:
                raise LeakgaugeError(str(error).replace(str(file), str(path))) from None
        if "clients" in tables["enforce"]:
            raise LeakgaugeError(f"{path}: a study names its own clients, so omit enforce.clients.")
        if ordinary := tables["monitor"].get("ordinary_data"):
            table = study.table.model_copy(update={"id": None})
            _naming(f"{path}, monitor.ordinary_data", load_data, ordinary, table)


def _check_variant(study: Study, variant: Variant) -> None:
    if variant.disguise:
        Disguise.parse(variant.disguise)
    if variant.cover:
        load_data(variant.cover, study.table)


def _chosen(study: Study, only: Sequence[str]) -> tuple[Experiment, ...]:
    def matches(experiment: Experiment, start: str) -> bool:
        title = experiment.title.lower()
        return title.startswith(start.lower()) and not title[len(start) :][:1].isdigit()

    for start in only:
        if not any(matches(experiment, start) for experiment in study.experiments):
            titles = "; ".join(experiment.title for experiment in study.experiments)
            raise LeakgaugeError(f"No experiment's title begins {start!r}. They are: {titles}.")
    return tuple(e for e in study.experiments if not only or any(matches(e, s) for s in only))


def _naming(place: str, check: Callable[..., object], *arguments: object) -> None:
    try:
        check(*arguments)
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


def _check_experiment(study: Study, experiment: Experiment) -> None:
    known = [
        ("model", experiment.targets, [*study.models]),
        ("defence", experiment.defences, [NONE, *study.defences]),
        ("limit", experiment.limits, [NONE, *study.limits]),
        ("ranker", experiment.rankers, [MATCHED, *PRESETS["standard"]]),
        ("ranking", experiment.rankings, [*RANKINGS]),
        ("column", experiment.columns, [*AXES, "metric"]),
    ]
    for kind, names, choices in known:
        for name in names:
            choose(kind, name, dict.fromkeys(choices))
    for variant in map(study.variant, experiment.methods):
        make_method(variant.method, variant.options, has_references=True)
    parse_rate(experiment.fpr, "fpr")
    measures = [parse_measure(metric, experiment) for metric in experiment.metrics]
    from_bottom = any([Size.of(size, 100).from_bottom for size in experiment.sizes])  # noqa: C419
    drawn = experiment.pool is not None or experiment.resamples > 1
    thresholds = any(measure.needs_threshold for measure in measures)
    sweeps = any(measure.uses is Uses.WHOLE_RANKING for measure in measures)
    live, axes = is_live(experiment), study.axes(experiment)
    mistakes = {
        "give `metrics`, or a `plot`.": not (measures or experiment.best_attacker)
        and experiment.plot in (None, "line"),
        "a scatter plot takes two methods.": (
            experiment.plot == "scatter" and len(axes["method"]) != 2
        ),
        "`pool` and `resamples` use the truth, so thresholds need the paper protocol.": (
            drawn and thresholds and "deployed" in experiment.protocols
        ),
        "alarms, limits and `tolerated` need the deployed protocol, the top of the ranking, one "
        "`fpr`, and no `pool`, `resamples`, TAPC or MQB.": live
        and (
            "paper" in experiment.protocols
            or from_bottom
            or drawn
            or sweeps
            or any(measure.rate != parse_rate(experiment.fpr) for measure in measures)
        ),
        "`effect` needs `tolerated`.": (
            "effect" in experiment.metrics and experiment.tolerated is None
        ),
    }
    for mistake, made in mistakes.items():
        if made:
            raise LeakgaugeError(mistake)
