"""All that a program may rely on, as lines of text. Run this module to print them."""

import dataclasses
import inspect
import typing

from prometheus_client import generate_latest
from pydantic import BaseModel
from typer.main import get_command

import leakgauge
from leakgauge.cli import app as client_app
from leakgauge.methods import METHODS, make_method
from leakgauge.rankings import RANKINGS
from leakgauge.studies.file import Study
from leakgauge.studies.measures import MEASURES
from leakgauge_models.data.named import NAMED
from leakgauge_models.training.recipe import PRESETS, Recipe
from leakgauge_proto import prediction_pb2, prediction_pb2_grpc
from leakgauge_service.cli import app as service_app
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import COLUMNS
from leakgauge_service.monitor.metrics import Metrics
from leakgauge_service.refusals import Outcome


def python():
    for name in leakgauge.__all__:
        yield f"python {name}"
        member = getattr(leakgauge, name)
        if inspect.isclass(member) and issubclass(member, Exception):
            continue
        if dataclasses.is_dataclass(member):
            attributes = [field.name for field in dataclasses.fields(member)] + dir(member)
        else:
            attributes = dir(member) if inspect.isclass(member) else []
            yield from _parameters(name, member)
        yield from (f"python {name}.{each}" for each in attributes if not each.startswith("_"))


def _parameters(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    yield f"python {name} requires {', '.join(sorted(required)) or 'nothing'}"
    for place, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={each.default!r}"
        where = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
        yield f"python {name}({each.name}{default}){where}"


def commands():
    for program, app in (("leakgauge", client_app), ("leakgauge-service", service_app)):
        for name, command in get_command(app).commands.items():
            required = sorted(each.opts[0] for each in command.params if each.required)
            yield f"command {program} {name} requires {', '.join(required) or 'nothing'}"
            for each in command.params:
                default = "" if each.default in (None, False) else f"={each.default}"
                variable = f" or ${each.envvar}" if each.envvar else ""
                yield from (f"command {program} {name} {o}{default}{variable}" for o in each.opts)


def settings():
    for file, model in {"config": ServiceConfig, "study": Study, "recipe": Recipe}.items():
        yield from (f"{file} {key}" for key in _keys(model))
    for name in METHODS:
        yield f"method {name}"
        yield from (f"method {name} {key}" for key in make_method(name, {}, True).options())
    names = {"ranking": RANKINGS, "measure": MEASURES, "data": NAMED, "preset": PRESETS}
    for kind, registry in {**names, "arch": PRESETS["standard"]}.items():
        yield from (f"{kind} {name}" for name in registry)


def _keys(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from (f"{name}.{key}" for key in _keys(field.annotation))
    for inner in typing.get_args(annotation):
        yield from _keys(inner)


def protobuf():
    file = prediction_pb2.DESCRIPTOR
    for message in file.message_types_by_name.values():
        yield f"protobuf {message.full_name}"
        for field in message.fields:
            kind = field.message_type.name if field.message_type else f"type {field.type}"
            yield f"protobuf {field.full_name} = {field.number}, {kind}{'[]' * field.is_repeated}"
    for enum in file.enum_types_by_name.values():
        yield from (f"protobuf {enum.full_name}.{v.name} = {v.number}" for v in enum.values)
    for method in (m for service in file.services_by_name.values() for m in service.methods):
        yield f"protobuf {method.full_name}({method.input_type.name}) {method.output_type.name}"
    yield from (f"stub {name}" for name in vars(prediction_pb2_grpc) if "Prediction" in name)


def monitoring():
    metrics = Metrics([], [])
    labels = {each._name: each._labelnames for each in vars(metrics).values() if _is_metric(each)}
    for line in generate_latest(metrics.registry).decode().splitlines():
        if line.startswith("# TYPE leakgauge_"):
            name, kind = line.split()[2:]
            yield f"metric {name} {kind} {{{','.join(labels[name.removesuffix('_total')])}}}"
    yield from (f"outcome {outcome}" for outcome in Outcome)
    yield from (f"log column {name}" for name in COLUMNS)


def _is_metric(value):
    return hasattr(value, "_labelnames")


def lines():
    return {*python(), *commands(), *settings(), *protobuf(), *monitoring()}


if __name__ == "__main__":
    print(*sorted(lines()), sep="\n")
