"""The model under audit: a live endpoint, or a model that the audit serves itself."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from leakgauge.audits.checks import require_best_reading
from leakgauge.audits.records import Records
from leakgauge.references.makers import Maker
from leakgauge.service_process import check_config, serving
from leakgauge.targets.base import Description, Target
from leakgauge.targets.local import ModelTarget
from leakgauge.targets.opening import open_target
from leakgauge.targets.remote import RemoteTarget
from leakgauge_models.data.loading import beside
from leakgauge_models.data.table_options import Wanted
from leakgauge_models.errors import LeakgaugeError, some_of
from leakgauge_models.recipe import Recipe
from leakgauge_models.runtimes.base import Runtime, optional_module
from leakgauge_models.runtimes.estimators import EstimatorRuntime
from leakgauge_models.runtimes.loading import open_runtime, runtime_of
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.own_model import OwnModel
from leakgauge_models.runtimes.trainers import Trainer
from leakgauge_models.settings import read_document
from leakgauge_models.spec import Classifier
from leakgauge_models.storage import write_json
from leakgauge_models.target_manifest import model_file

# Opens the target for the client of this name.
Connect = Callable[[str], AbstractContextManager[Target]]
_SERVICE_TABLES = ("disclosure", "limits", "monitor")


class Endpoint:
    is_live = True

    def __init__(self, address: str, options: Mapping[str, Any], access: Mapping[str, Any]) -> None:
        self.name, self._options, self._access = address, options, access
        self._tag = uuid.uuid4().hex[:6]
        self.wanted = Wanted()
        if "/" not in address:
            with self.connect("checks") as target:
                self.wanted = Wanted(columns=target.describe().spec.columns)

    def connect(self, run: str) -> AbstractContextManager[Target]:
        """Where callers name themselves, each run is a new client, as a stranger would be."""
        client = self._access["client"] or f"audit-{self._tag}-{run}"
        return open_target(self.name, self._options, **{**self._access, "client": client})

    def prepare(self, records: Records, scratch: Path) -> Description:
        with self.connect("checks") as target:
            return target.describe(records.candidates)

    def own_maker(self) -> Maker | None:
        return None

    @contextmanager
    def served(self, records: Records, folder: Path) -> Iterator[Connect]:
        yield self.connect


class Hosted:
    """From a file, a function, a TARGET folder, or an object in memory."""

    is_live = False

    def __init__(self, model: Any, options: ModelOptions, config: Path | None) -> None:
        self._options, self._service = options, _service_tables(config)
        self._source = str(model) if isinstance(model, Path | str) else None
        self.name = Path(self._source).name if self._source else type(model).__name__
        self._runtime: Runtime | None = None
        self._model: Classifier
        if self._source and Path(self._source).is_dir():
            from leakgauge_models.network import Network

            self._model = Network.load(model_file(Path(self._source)))
            self.wanted = Wanted(columns=self._model.spec.columns)
        else:
            self._runtime = (open_runtime if self._source else runtime_of)(model, options)
            self.wanted = self._runtime.wanted

    def prepare(self, records: Records, scratch: Path) -> Description:
        if self._runtime is not None:
            self._model = own = OwnModel(self._runtime, self._options, records.candidates)
            require_best_reading(own, self._options, records)
            self._options = self._options.changed(classes=own.spec.classes, outputs=own.kind)
            self._source = self._source or str(self._saved(own, scratch))
        return ModelTarget(self._model).describe()

    @contextmanager
    def connect(self, run: str) -> Iterator[Target]:
        """In process, where an error can say more than a service would tell its caller."""
        yield ModelTarget(self._model)

    def own_maker(self) -> Maker | None:
        if self._runtime is None:
            return Recipe.read(Path(self._source or "") / "recipe.json")
        if isinstance(self._runtime, EstimatorRuntime):
            return Trainer.like(self._source or "", self._options)
        return None

    @contextmanager
    def served(self, records: Records, folder: Path) -> Iterator[Connect]:
        records.candidates.take(records.member).save(folder / "members.npz")
        config = {"members": "members.npz", "log": "queries.sqlite", **self._service}
        write_json(folder / "service.json", {**config, "model": self._options.model_dump()})
        settings = "--config", folder / "service.json"
        with serving(self._source or "", folder / "service.log", *settings) as service:
            yield lambda run: RemoteTarget(service.address, client=run)

    def _saved(self, own: OwnModel, scratch: Path) -> Path:
        """The service and the workers are other processes, so they need a file."""
        runtime: Any = own.runtime
        if isinstance(runtime, EstimatorRuntime):
            skops, path = optional_module("skops.io", "skops"), scratch / f"{self.name}.skops"
            skops.dump(runtime.estimator, path)
            self._options = self._options.changed(trust=skops.get_untrusted_types(file=path))
            return path
        if not hasattr(runtime, "save"):
            raise LeakgaugeError(
                "Give this model as 'module:function', a function that returns it."
            )
        runtime.save(path := scratch / f"{self.name}.pt2", own.native(own.example)[0])
        return path


Auditee = Endpoint | Hosted


def _service_tables(config: Path | None) -> dict[str, Any]:
    if config is None:
        return {}
    tables = read_document(config)
    if others := [name for name in tables if name not in _SERVICE_TABLES]:
        raise LeakgaugeError(
            f"An audit's --config may set {', '.join(_SERVICE_TABLES)}, not {some_of(others)}."
        )
    check_config(config)
    if ordinary := tables.get("monitor", {}).get("ordinary_data"):
        tables["monitor"]["ordinary_data"] = beside(config.parent, ordinary)
    return tables
