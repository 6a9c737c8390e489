"""What `serve` is given: a TARGET folder, the owner's model, or an upstream."""

from dataclasses import dataclass
from pathlib import Path

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.errors import InputsRefused, UpstreamError, abridged
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.loading import columns_of, load_data
from leakgauge_models.inputs import TEXT_INPUT
from leakgauge_models.runtimes import ModelAdapter, Runtime, open_runtime
from leakgauge_models.runtimes.upstream import CompletionsRuntime, RemoteRuntime, open_upstream
from leakgauge_models.tasks import Model
from leakgauge_models.tasks.completions import MAX_ALTERNATIVES
from leakgauge_models.training.target_manifest import MEMBERS_FILE, is_target, model_file
from leakgauge_proto.calls import is_url
from leakgauge_service.config import ServiceConfig
from leakgauge_service.monitor.id_columns import id_columns, is_nearly_unique

LOG_FILE = "queries.sqlite"
_CHECKED_MEMBERS = 200
_LONGEST_LIST = 200
_IF_MORE_COLUMNS = (
    "If --members has columns that the model does not take, list those that it does: "
    "--model-option columns=NAME,NAME."
)


@dataclass(frozen=True)
class Served:
    """A model that is ready to serve, with the records that the monitor needs."""

    model: Model
    training_set: Dataset | None
    ordinary: Dataset | None  # records like those that honest clients send
    log: Path


def open_served(source: str | None, config: ServiceConfig) -> Served:
    """Opens the model at `source`, or else the upstream, with the owner's data."""
    if source is not None and is_url(source):
        raise LeakgaugeError("To stand before a model's server, give its URL with --upstream.")
    if source is not None and is_target(source):
        return _open_target(Path(source), config)
    runtime = _open_runtime(source, config)
    members, ordinary = _owners_data(config, config.members, runtime.schema)
    if isinstance(runtime, CompletionsRuntime):
        _prepare_language_upstream(runtime, config, members or ordinary)
    if config.table.input and not (members or ordinary or runtime.columns):
        runtime.columns = TEXT_INPUT  # which a function or an endpoint does not say of itself
    try:
        model = ModelAdapter(runtime, config.model, members or ordinary)
    except (InputsRefused, UpstreamError) as refusal:
        if runtime.is_remote and not runtime.columns and members and members.columns:
            refusal.args = (f"{refusal} {_IF_MORE_COLUMNS}",)
        raise
    if isinstance(runtime, RemoteRuntime) and members is not None:
        _require_no_id_column(runtime, members)
    names_its_classes = runtime.classes or config.model.classes
    if members is not None and not (names_its_classes or runtime.is_remote):
        _require_class_order(model, members)
    return Served(model, members, ordinary, config.log or Path(LOG_FILE))


def _prepare_language_upstream(
    upstream: CompletionsRuntime, config: ServiceConfig, sample: Dataset | None
) -> None:
    upstream.scorer.alternatives = min(config.disclosure.top_k or 1, MAX_ALTERNATIVES)
    upstream.find_level_to_relay(sample.texts or () if sample else ())
    if config.monitor.risk and not upstream.scores_prompts:
        raise LeakgaugeError(
            "monitor.risk says what the scores of a prompt reveal, and this proxy gives none. "
            "Leave it out. Replies that reproduce training text are counted without it."
        )


def _require_no_id_column(upstream: RemoteRuntime, members: Dataset) -> None:
    """Refuses to take an id for one of the upstream's inputs, only because the file has it.

    The upstream might look a record up by it, and so answer for a row that the monitor never saw.
    """
    if upstream.columns or upstream.unnamed_columns or members.columns is None:
        return
    places = [place for place in id_columns(members) if is_nearly_unique(members, place)]
    ids = [members.columns[place] for place in places]
    if ids:
        others = ",".join(name for name in members.columns if name not in ids)
        raise LeakgaugeError(
            f"In --members, {some_of(ids)} seems to name the records, and would be taken for an "
            f"input of the model. Give --id {ids[0]}, or list the columns that the upstream takes, "
            f"as in --model-option columns={abridged(others, _LONGEST_LIST)}"
        )


def _require_class_order(model: ModelAdapter, members: Dataset) -> None:
    """Refuses an order of classes that was guessed from the data, and is clearly wrong.

    Callers would otherwise be given the wrong class's name.
    """
    if not model.task.scores_classes:
        return
    step = len(members) // _CHECKED_MEMBERS + 1
    sample = members.take(slice(None, None, step)).shaped_for(model.spec, "The model")
    try:
        labels = model.task.labels(sample, "the model's")
    except LeakgaugeError:
        return  # the monitor needs no labels, so the file may have others, or none
    model.task.require_right_order(model.predict(sample.inputs()), labels)


def _open_runtime(source: str | None, config: ServiceConfig) -> Runtime:
    if source is not None:
        return open_runtime(source, config.model)
    upstream = config.upstream
    runtime = open_upstream(upstream.address or "", config.model, upstream.credentials)
    if runtime.cloud is not None:
        runtime.cloud.deployments.may_mix = True
    return runtime


def _open_target(folder: Path, config: ServiceConfig) -> Served:
    from leakgauge_service.models.served_network import ServedNetwork

    network = ServedNetwork.load(model_file(folder))
    members: Path | str | None = config.members or None
    # An owner may remove the training set from the folder; its rules are then off.
    if members is None and (folder / MEMBERS_FILE).exists():
        members = folder / MEMBERS_FILE
    training_set, ordinary = _owners_data(config, members, TableSchema.described(network.spec))
    return Served(network, training_set, ordinary, config.log or folder / LOG_FILE)


def _owners_data(
    config: ServiceConfig, members: Path | str | None, schema: TableSchema
) -> tuple[Dataset | None, Dataset | None]:
    """Loads the training set and the ordinary data, where each is given."""
    training_set = None if members is None else load_data(members, config.table, schema)
    source = config.monitor.ordinary_data
    if source is None:
        return training_set, None
    if training_set is not None:
        schema = columns_of(training_set, schema)
    return training_set, load_data(source, config.table, schema)
