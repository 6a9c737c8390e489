"""The service's settings, as a TOML file and flags give them."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import limits
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, StrictBool, model_validator

from leakgauge_models.common import LeakgaugeError, gather
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.settings import AnyCase, Settings
from leakgauge_models.data import TableOptions, beside
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.tasks import Disclosure
from leakgauge_proto import calls

Endpoint = Annotated[Literal["score", "label", "gradient"], AnyCase]
Scope = Annotated[Literal["score", "label", "white-box", "operator"], AnyCase]
OPERATOR, OPERATOR_CALLS = "operator", ("exposure", "blocks", "lift")
SCOPE_OF = {"score": "score", "label": "label", "gradient": "white-box"}
SCOPE_OF |= dict.fromkeys(OPERATOR_CALLS, OPERATOR)
# Redis's moving window keeps an entry for each query in it.
_MAX_IN_A_WINDOW = 10_000_000


def _rate(text: str) -> str:
    try:
        (rate,) = limits.parse_many(text)
    except ValueError:
        raise ValueError("write one rate, such as 1000/second or 500/10 minutes") from None
    if not 1 <= rate.amount <= _MAX_IN_A_WINDOW:
        raise ValueError(f"a rate allows 1 to {_MAX_IN_A_WINDOW:,} queries in its window")
    return text


def _address(text: str) -> str:
    calls.split_address(text)
    return text


def _name(text: str) -> str:
    if not calls.is_name(text):
        raise ValueError(f"a name is {calls.NAME_RULE}")
    return text


def _from_environment(value: Any) -> Any:
    if not (isinstance(value, dict) and list(value) == ["env"]):
        return value
    if str(value["env"]) not in os.environ:
        raise ValueError(f"the environment variable {value['env']} is not set")
    return os.environ[str(value["env"])]


def _redis_url(value: Any) -> Any:
    value = _from_environment(value)
    if isinstance(value, str) and not value.startswith(("redis://", "rediss://")):
        raise ValueError("write redis://HOST:PORT/DATABASE, or rediss:// for TLS")
    return value


def _secret(value: Any) -> Any:
    value = _from_environment(value)
    if isinstance(value, str) and not (16 <= len(value) <= 512 and calls.is_key(value)):
        raise ValueError("a secret is 16 to 512 printable ASCII characters, with no space")
    return value


def _share(value: Any) -> Any:
    is_percent = isinstance(value, str) and value.strip().endswith("%")
    return float(value.strip()[:-1]) / 100 if is_percent else value


Share = Annotated[float, BeforeValidator(_share)]
Rate = Annotated[str, AfterValidator(_rate)]
Address = Annotated[str, AfterValidator(_address)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
FromEnvironment = BeforeValidator(_from_environment)
Quota = Annotated[int, Field(ge=0, lt=2**63)]


class Key(Settings):
    client: Annotated[str, AfterValidator(_name)]
    key: Secret
    scopes: frozenset[Scope] = Field(min_length=1)


class ClientLimits(Settings):
    rate: Rate | None = None
    quota: Quota | None = None
    token_rate: Rate | None = None
    token_quota: Quota | None = None


T = TypeVar("T", bound=ClientLimits)


class Limits(ClientLimits):
    max_rows: int = Field(default=4096, ge=1, le=2**20)
    max_bytes: int = Field(default=4 * 2**20, ge=1024, le=2**29)
    max_values: int = Field(default=2**20, ge=1, le=2**30)  # in a reply
    max_tokens: int = Field(default=2**16, ge=1, le=2**30)  # read and generated, for one request
    max_seconds: float = Field(default=600, gt=0, le=86_400)
    max_calls: int = Field(default=32, ge=1, le=64)  # in progress at once, for each client
    redis: Annotated[SecretStr, BeforeValidator(_redis_url)] | None = None
    clients: dict[str, ClientLimits] = Field(default_factory=dict)

    def of(self, client: str) -> ClientLimits:
        if (own := self.clients.get(client)) is None:
            return self
        quota = self.quota if own.quota is None else own.quota
        return ClientLimits.model_construct(rate=own.rate or self.rate, quota=quota)

    def in_tokens(self) -> "Limits":
        """The limits on tokens, in the places of those on queries."""

        def moved(own: T) -> T:
            return own.model_copy(update={"rate": own.token_rate, "quota": own.token_quota})

        clients = {name: moved(own) for name, own in self.clients.items()}
        return moved(self).model_copy(update={"clients": clients})

    @property
    def has_allowances(self) -> bool:
        """Whether any client has a rate or a quota."""
        every = self, *self.clients.values()
        return self.counts_tokens or any(each.rate or each.quota is not None for each in every)

    @property
    def counts_tokens(self) -> bool:
        every = self, *self.clients.values()
        return any(each.token_rate or each.token_quota is not None for each in every)


class Tls(Settings):
    certificate: Path
    key: Path


class Upstream(Settings):
    """The server to stand before. Its key and headers are its own, and follow no rule of ours."""

    address: Annotated[str | None, FromEnvironment, Field(repr=False)] = None  # or a URL
    key: Annotated[SecretStr, FromEnvironment] | None = None
    headers: dict[str, Annotated[SecretStr, FromEnvironment]] = Field(default_factory=dict)
    tls: bool = False
    ca_certificate: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None

    @property
    def credentials(self) -> Credentials:
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        key = self.key and self.key.get_secret_value()
        return gather(Credentials, vars(self), api_key=key, headers=headers)

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        try:
            self.credentials.all_headers()
        except LeakgaugeError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return self


class MonitorConfig(Settings):
    """The monitor's rules. Each raises its alarm past the rate given; `false` turns it off."""

    volume: Rate | Literal[False] = False
    near_duplicates: Rate | Literal[False] = "50/hour"
    training_records: Rate | StrictBool = True  # true is the sequential test
    all_clients: bool | None = None  # by default, where that test is on
    honest_share: Share | None = Field(default=None, ge=1e-6, lt=1)
    false_alarm_rate: Share = Field(default=0.01, ge=1e-9, le=0.5)
    match_radius: float | None = Field(default=None, gt=0, le=1)
    recent_queries: int = Field(default=4096, ge=16, le=65_536)
    near_distance: float | None = Field(default=None, gt=0)
    ordinary_data: str | None = None
    seed: int = 0


class ClientEnforcement(Settings):
    near_duplicates: bool | None = None
    training_records: bool | None = None


class Enforcement(Settings):
    """The rules that block a client."""

    near_duplicates: bool = False
    training_records: bool = False
    epsilon: float = Field(default=1.0, ge=0.01, le=100)
    clients: dict[str, ClientEnforcement] = Field(default_factory=dict)

    def applies(self, rule: str, client: str) -> bool:
        own = getattr(self.clients.get(client), rule, None)
        return bool(getattr(self, rule) if own is None else own)

    def is_used(self, rule: str) -> bool:
        return any(getattr(each, rule) for each in (self, *self.clients.values()))


class ServiceConfig(Settings):
    listen: Address = "127.0.0.1:50051"
    http: Address | None = None
    metrics: Address = "127.0.0.1:9464"
    metrics_token: Secret | None = None
    log: Path | None = None
    retention_days: float | None = Field(default=None, gt=0)
    endpoints: frozenset[Endpoint] | None = None
    threads: int | None = Field(default=None, ge=1, le=1024)
    keys: tuple[Key, ...] = ()
    private: bool = False  # without keys, whether every call needs the operator's secret
    tls: Tls | None = None
    limits: Limits = Limits()
    disclosure: Disclosure = Disclosure()
    monitor: MonitorConfig = MonitorConfig()
    enforce: Enforcement = Enforcement()
    name: str | None = None
    members: str | None = None
    table: TableOptions = TableOptions()
    model: ModelOptions = ModelOptions()
    upstream: Upstream = Upstream()

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Reads a configuration. Paths in the file are relative to it."""
        config, folder = cls.read(path), path.parent
        tls, ordinary = config.tls, config.monitor.ordinary_data
        files = {name: folder / each for name, each in config.upstream if isinstance(each, Path)}
        weights, base = config.model.weights, config.model.base
        base = str(folder / base) if base and (folder / base).exists() else base
        return config.changed(
            members=config.members and beside(folder, config.members),
            upstream=config.upstream.changed(**files),
            model=config.model.changed(weights=weights and str(folder / weights), base=base),
            log=config.log and folder / config.log,
            tls=tls and Tls(certificate=folder / tls.certificate, key=folder / tls.key),
            monitor=config.monitor.changed(ordinary_data=ordinary and beside(folder, ordinary)),
        )

    @property
    def is_local(self) -> bool:
        """Whether queries can come only from this machine."""
        return all(map(calls.is_loopback, filter(None, (self.listen, self.http))))

    @property
    def open_endpoints(self) -> frozenset[str]:
        if self.endpoints is not None:
            return self.endpoints
        return frozenset(calls.ENDPOINTS if self.disclosure.is_full else ("score", "label"))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.keys and not self.is_local:
            raise ValueError("listening off loopback needs [[keys]] in the configuration")
        if self.metrics_token is None and not calls.is_loopback(self.metrics):
            raise ValueError("metrics off loopback need a metrics_token, as they reveal membership")
        if "gradient" in self.open_endpoints and not self.disclosure.is_full:
            raise ValueError("gradient would reveal what [disclosure] hides; leave it out")
        if len({key.key.get_secret_value() for key in self.keys}) < len(self.keys):
            raise ValueError("two [[keys]] have the same key")
        for table in ("limits", "enforce"):
            strangers = set(getattr(self, table).clients) - {key.client for key in self.keys}
            if self.keys and strangers:
                raise ValueError(f"{table}.clients names {min(strangers)!r}, who has no key")
        for rule in ClientEnforcement.model_fields:
            if self.enforce.is_used(rule) and not getattr(self.monitor, rule):
                raise ValueError(f"enforce.{rule} needs monitor.{rule}, which is off")
        if self.monitor.all_clients and not self.monitor.training_records:
            raise ValueError("monitor.all_clients needs monitor.training_records, which is off")
        return self
