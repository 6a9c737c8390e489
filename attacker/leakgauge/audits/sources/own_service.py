"""The service that an audit starts for its model, so that the runs meet a real monitor."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.base import Connect, MonitorSetup
from leakgauge.common.service_process import check_config, serving
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import LeakgaugeError, some_of, write_json
from leakgauge_models.common.settings import read_document
from leakgauge_models.data import TableOptions, beside
from leakgauge_models.runtimes import ModelOptions, Runtime, caller_process

_POLICY_TABLES = ("disclosure", "limits", "monitor", "enforce")
_NO_DELAY = "10000000/second"


def read_policy(config: Path | None) -> Mapping[str, Any]:
    """Reads the owner's settings for the service, from the file of --config."""
    if config is None:
        return {}
    tables = read_document(config)
    if others := [name for name in tables if name not in _POLICY_TABLES]:
        raise LeakgaugeError(
            f"An audit's --config may set {', '.join(_POLICY_TABLES)}, not {some_of(others)}."
        )
    check_config(config)
    if ordinary := tables.get("monitor", {}).get("ordinary_data"):
        tables["monitor"]["ordinary_data"] = beside(config.parent, ordinary)
    if risk := tables.get("monitor", {}).get("risk"):
        tables["monitor"]["risk"] = str((config.parent / Path(risk).expanduser()).resolve())
    return tables


@dataclass(frozen=True, kw_only=True)
class OwnService:
    model: str | Runtime  # a name that the service can open, or a model that stays in this process
    options: ModelOptions
    table: TableOptions
    policy: Mapping[str, Any]

    @contextmanager
    def running(
        self, records: Records, folder: Path, direct: DirectAnswers | None, monitor: MonitorSetup
    ) -> Iterator[Connect]:
        """Starts the service, and checks that it gives the model's own `direct` answers."""
        tables = self._tables(monitor)
        if len(monitor.calibrating):
            ordinary = folder / "ordinary.npz"
            records.candidates.take(monitor.calibrating).save(ordinary)
            tables["monitor"]["ordinary_data"] = ordinary.name
        members = folder / "members.npz"
        records.candidates.take(records.member).save(members)

        # A policy or a limit would change its answers, so a plain one is checked in its place.
        is_plain = not (self.policy.get("disclosure") or self.policy.get("limits"))
        if direct is not None and not is_plain:
            plain = {"members": str(members.resolve())}
            with TemporaryDirectory() as scratch, self._started(Path(scratch), plain) as connect:
                _require_same_answers(connect, direct)
        with self._started(folder, {"members": members.name, **tables}) as connect:
            if direct is not None and is_plain:
                _require_same_answers(connect, direct)
            yield connect

    def _tables(self, monitor: MonitorSetup) -> dict[str, Any]:
        """Gives the owner's settings, as changed for the clients that test the monitor.

        Only those clients can be blocked, and no rate limit delays them.
        """
        rules = dict(monitor.block)
        epsilon = rules.pop("epsilon", 1)
        enforce = {"epsilon": epsilon, "clients": dict.fromkeys(monitor.blockable_clients, rules)}
        limits = self.policy.get("limits", {})
        if limits.get("rate"):
            hurried = {name: {"rate": _NO_DELAY} for name in monitor.blockable_clients}
            limits = {**limits, "clients": limits.get("clients", {}) | hurried}
        # Each run stands for an attacker who comes alone.
        watching = {**self.policy.get("monitor", {}), "all_clients": False}
        watching.pop("clients", None)  # those are the owner's, though one may share a run's name
        watching.pop("risk", None)
        if monitor.risk is not None:
            watching["risk"] = str(monitor.risk)
        return {**self.policy, "monitor": watching, "enforce": enforce, "limits": limits}

    @contextmanager
    def _started(self, folder: Path, tables: Mapping[str, Any]) -> Iterator[Connect]:
        caller: AbstractContextManager[dict[str, str]]
        if isinstance(self.model, str):
            source, caller = self.model, nullcontext({})
            options = self.options.model_dump()
        else:
            source, caller = caller_process.SOURCE, caller_process.answering_service(self.model)
            options = self.options.model_dump(exclude={"weights"})  # which it has already
        config = {
            "log": "queries.sqlite",
            # The columns are known from the members, so other files need no id.
            "table": self.table.model_dump(exclude={"id", "person"}),
            "model": options,
            **tables,
            "private": True,  # or any user of the machine could query the model meanwhile
        }
        config_file, messages = folder / "service.json", folder / "service.log"
        write_json(config_file, config)
        with (
            caller as environment,
            serving(source, messages, "--config", config_file, environment=environment) as service,
        ):
            yield lambda client: RemoteTarget(
                service.address, client=client, headers=service.headers
            )


def _require_same_answers(connect: Connect, direct: DirectAnswers) -> None:
    with connect("checks") as target:
        direct.require_served(target)
