"""What `serve` is given: a TARGET folder, the owner's model, or an upstream."""

from dataclasses import dataclass
from pathlib import Path

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.errors import InputsRefused, UpstreamError
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.loading import columns_of, load_data
from leakgauge_models.inputs import TEXT_INPUT
from leakgauge_models.runtimes import ModelAdapter, open_runtime
from leakgauge_models.runtimes.upstream import CompletionsRuntime, open_upstream
from leakgauge_models.tasks import Model
from leakgauge_models.tasks.completions import MAX_ALTERNATIVES
from leakgauge_models.training.target_manifest import MEMBERS_FILE, is_target, model_file
from leakgauge_proto.calls import is_url
from leakgauge_service.config import ServiceConfig

LOG_FILE = "queries.sqlite"
_IF_MORE_COLUMNS = (
    "If --members has columns that the model does not take, list those that it does: "
    "--model-option columns=NAME,NAME."
)


@dataclass(frozen=True)
class Served:
    model: Model
    training_set: Dataset | None
    ordinary: Dataset | None
    log: Path


def open_served(source: str | None, config: ServiceConfig) -> Served:
    """Opens the model at `source`, or else the upstream, with the owner's data."""
    if source is not None and is_url(source):
        raise LeakgaugeError("To stand before a model's server, give its URL with --upstream.")
    if is_target(source):
        return _target(Path(source or ""), config)
    upstream = config.upstream
    runtime = (
        open_upstream(upstream.address or "", config.model, upstream.credentials)
        if source is None
        else open_runtime(source, config.model)
    )
    if isinstance(runtime, CompletionsRuntime):
        runtime.alternatives = min(config.disclosure.top_k or 1, MAX_ALTERNATIVES)
    members, ordinary = _owners_data(config, config.members, runtime.schema)
    if config.table.input and not (members or ordinary or runtime.columns):
        runtime.columns = TEXT_INPUT  # which a function or an endpoint does not say of itself
    try:
        model = ModelAdapter(runtime, config.model, members or ordinary)
    except (InputsRefused, UpstreamError) as refusal:
        if runtime.is_remote and not runtime.columns and members and members.columns:
            refusal.args = (f"{refusal} {_IF_MORE_COLUMNS}",)
        raise
    return Served(model, members, ordinary, config.log or Path(LOG_FILE))


def _target(folder: Path, config: ServiceConfig) -> Served:
    from leakgauge_service.models.served_network import ServedNetwork

    network, stored = ServedNetwork.load(model_file(folder)), folder / MEMBERS_FILE
    # An owner may remove the training set from the folder; its rules are then off.
    members = config.members or (stored if stored.exists() else None)
    data = _owners_data(config, members, TableSchema.described(network.spec))
    return Served(network, *data, config.log or folder / LOG_FILE)


def _owners_data(
    config: ServiceConfig, members: Path | str | None, schema: TableSchema
) -> tuple[Dataset | None, Dataset | None]:
    training_set = None if members is None else load_data(members, config.table, schema)
    if (source := config.monitor.ordinary_data) is None:
        return training_set, None
    if training_set is not None:
        schema = columns_of(training_set, schema)
    return training_set, load_data(source, config.table, schema)
