"""Opens the model that the owner named, and reads her records in the form that it takes."""

from functools import partial
from pathlib import Path

from leakgauge.audits.options import AuditOptions, ModelChoice
from leakgauge.audits.read.loading import load_chosen
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.base import ModelSource
from leakgauge.audits.sources.endpoint import Endpoint
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.audits.sources.predictions import SavedPredictions
from leakgauge.targets import Description
from leakgauge_models.common.errors import LeakgaugeError, UnknownLabels
from leakgauge_models.common.spelling import loose, plain
from leakgauge_models.data import TableOptions
from leakgauge_models.inputs import Images
from leakgauge_proto.calls import is_endpoint, is_url


def open_source(choice: ModelChoice, table: TableOptions) -> ModelSource:
    """Opens saved predictions, a live endpoint, or a model that the audit will serve itself."""
    options = choice.options
    if choice.predictions is not None:
        if choice.config or options.weights or options.base:
            raise LeakgaugeError("--config, --weights and --base need a MODEL, not --predictions.")
        return SavedPredictions(choice.predictions, options, table)
    if not _is_address(choice.model):
        config = None if choice.config is None else Path(choice.config)
        return HostedModel(choice.model, options, config, table)
    if choice.config is not None:
        raise LeakgaugeError("--config is for a model that the audit serves, not an endpoint.")
    stated = options.model_dump(exclude_unset=True, exclude={"trust", "allow_pickle"})
    return Endpoint(choice.model, stated, choice.access)


def records_for(source: ModelSource, options: AuditOptions) -> tuple[Records, Description]:
    """Reads the members and the non-members, and checks that the model can take them."""
    records, description = _fit_to_model(source, _load(source, options))
    if _took_a_class_for_missing(records, description):
        source.schema = source.schema.changed(classes=description.spec.classes)
        records, description = _fit_to_model(source, _load(source, options))
    return records, description


def _is_address(model: object) -> bool:
    """Tells an endpoint from a file. A file whose name looks like HOST:PORT is a file."""
    if not isinstance(model, str) or not is_endpoint(model):
        return False
    return is_url(model) or not Path(model).exists()


def _load(source: ModelSource, options: AuditOptions) -> Records:
    data = options.data
    load = partial(
        load_chosen,
        data,
        by=options.by,
        seed=options.seed,
        crop=source.cropper(data.members, data.non_members),
    )
    records = load(source.schema, needs_inputs=source.needs_inputs)
    columns = records.candidates.columns or ()
    without_group = tuple(name for name in columns if loose(name) != loose(options.by or ""))
    # A group, such as a protected attribute, may have been kept out of training.
    if without_group != columns and len(without_group) == source.unnamed_inputs:
        records = load(source.schema.changed(columns=without_group))
    if source.learn_columns(records):
        records = load(source.schema)
    if options.images:
        records.candidates.kind.require(Images, "--images draws images, and these records are {}.")
    return records.without_copies()


def _fit_to_model(source: ModelSource, records: Records) -> tuple[Records, Description]:
    """Prepares the model, leaving out a few non-members of classes that it does not have."""
    try:
        description = source.prepare(records)
        description.spec.task.labels(records.candidates, "the model's")
    except UnknownLabels:
        fewer = records.without_unknown_classes()
        if fewer is None:
            raise
        return _fit_to_model(source, fewer)
    return records, description


def _took_a_class_for_missing(records: Records, description: Description) -> bool:
    """Whether rows were left out for a label, such as "nan", that is one of the model's classes."""
    marks = {plain(mark) for left_out in records.other_rows for mark in left_out.marks}
    return any(plain(name) in marks for name in description.spec.classes)
