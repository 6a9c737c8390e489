"""Lists the names that leakgauge has today, in the form that surface.txt gives them.

To see those that surface.txt lacks, run `python -m released.interface` in tests/. Add one to that
file when the README, a page in docs/ or --help first shows it to users.
"""

import dataclasses
import inspect
import typing
from pathlib import Path

from prometheus_client import generate_latest
from pydantic import BaseModel

import leakgauge
from leakgauge import retraining
from leakgauge.cli import program as client_program
from leakgauge.methods import METHODS, make_method
from leakgauge.rankings import RANKINGS
from leakgauge.studies.file import Study
from leakgauge.studies.measures import MEASURES
from leakgauge_models.data.named import NAMED
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.recipe import PRESETS, Recipe
from leakgauge_proto import prediction_pb2
from leakgauge_service.cli import program as service_program
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import COLUMNS
from leakgauge_service.monitor.metrics import Metrics
from leakgauge_service.refusals import Outcome

SURFACE = Path(__file__).with_name("surface.txt")


def documented():
    """Returns the lines of surface.txt, without its comments."""
    return {line for line in SURFACE.read_text().splitlines() if line and not line.startswith("#")}


def existing():
    names = {*_python(), *_retraining(), *_commands(), *_settings(), *_choices()}
    return {*names, *_protobuf(), *_monitoring()}


def _python():
    for name in leakgauge.__all__:
        yield f"python {name}"
        member = getattr(leakgauge, name)
        if inspect.isclass(member):
            yield from (f"python {name}.{attribute}" for attribute in _attributes(member))
        if not _is_only_received(member):
            for parameter in inspect.signature(member).parameters:
                yield f"python {name}({parameter})"


def _retraining():
    """What a retrain.py calls. Users keep those scripts, so its methods' parameters count too."""
    for name in retraining.__all__:
        cls = getattr(retraining, name)
        yield f"python retraining.{name}"
        if not _is_only_received(cls):
            yield from _parameters(f"retraining.{name}", cls)
        for attribute in _attributes(cls):
            yield f"python retraining.{name}.{attribute}"
            if method := getattr(cls, attribute, None):
                yield from _parameters(f"retraining.{name}.{attribute}", method)
    for key in Distillation.model_fields:
        yield f"python retraining.Training.distilled({key})"


def _parameters(name, function):
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self" and parameter.kind != parameter.VAR_KEYWORD:
            yield f"python {name}({parameter.name})"


def _is_only_received(member):
    """Whether this is a result or an error, which users never construct."""
    if not inspect.isclass(member):
        return False
    return dataclasses.is_dataclass(member) or issubclass(member, Exception)


def _attributes(cls):
    names = {*dir(cls), *inspect.get_annotations(cls)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return [name for name in names if not name.startswith("_")]


def _commands():
    for program in (client_program, service_program):
        for name, command in program.commands.items():
            yield f"command {program.name} {name}"
            for flag in command.flags:
                if flag.is_positional or flag.is_hidden:
                    continue
                yield f"command {program.name} {name} {flag.typed_as}"
                if flag.variable:
                    yield f"command {program.name} {name} ${flag.variable}"


def _settings():
    files = {"config": ServiceConfig, "study": Study, "recipe": Recipe}
    for file, settings in files.items():
        yield from (f"{file} {key}" for key in _keys(settings))
    yield from (f"model-option {key}" for key in ModelOptions.model_fields)


def _keys(annotation):
    """Yields the dotted keys of every settings class within a type."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from (f"{name}.{key}" for key in _keys(field.annotation))
    for inner in typing.get_args(annotation):
        yield from _keys(inner)


def _choices():
    for name in METHODS:
        yield f"method {name}"
        yield from (f"method {name} {option}" for option in make_method(name, {}, True).options())
    registries = {
        "ranking": RANKINGS,
        "measure": MEASURES,
        "data": NAMED,
        "preset": PRESETS,
        "arch": PRESETS["standard"],
    }
    for noun, registry in registries.items():
        yield from (f"{noun} {name}" for name in registry)


def _protobuf():
    """A field's number and type are what is on the wire, so they count as part of its name."""
    file = prediction_pb2.DESCRIPTOR
    for message in file.message_types_by_name.values():
        yield f"protobuf {message.full_name}"
        for field in message.fields:
            field_type = field.message_type.name if field.message_type else f"type {field.type}"
            if field.is_repeated:
                field_type += "[]"
            yield f"protobuf {field.full_name} = {field.number}, {field_type}"
    for enum in file.enum_types_by_name.values():
        for value in enum.values:
            yield f"protobuf {enum.full_name}.{value.name} = {value.number}"
    for service in file.services_by_name.values():
        for method in service.methods:
            yield f"protobuf {method.full_name}({method.input_type.name}) {method.output_type.name}"


def _monitoring():
    metrics = Metrics([], [], members_exposed=lambda: {"someone": 1.0})
    labels = {
        metric._name: ",".join(metric._labelnames)
        for metric in vars(metrics).values()
        if hasattr(metric, "_labelnames")
    }
    labels |= {metric.name: ",".join(metric.samples[0].labels) for metric in metrics.collect()}
    for line in generate_latest(metrics.registry).decode().splitlines():
        if line.startswith("# TYPE leakgauge_"):
            name, metric_type = line.split()[2:]
            yield f"metric {name} {metric_type} {{{labels[name.removesuffix('_total')]}}}"
    yield from (f"outcome {outcome}" for outcome in Outcome)
    yield from (f"log column {name}" for name in COLUMNS)


if __name__ == "__main__":
    print(*sorted(existing() - documented()), sep="\n")
