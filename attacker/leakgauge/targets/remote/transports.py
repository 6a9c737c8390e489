"""Which transport an address means."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from leakgauge.targets import Access, Target
from leakgauge.targets.remote.inference import InferenceTarget
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import LeakgaugeError, gather
from leakgauge_models.data import Dataset, TableOptions, TableSchema
from leakgauge_models.data.loading import is_table, load_data
from leakgauge_proto.calls import is_url

_OF_THE_BASE = {"trust_remote_code", "learning_rate"}


def _inference_server(address: str, options: Mapping[str, Any], access: Access) -> InferenceTarget:
    return gather(InferenceTarget, vars(access), address=address, model_options=options)


def _service(address: str, options: Mapping[str, Any], access: Access) -> RemoteTarget:
    options = {name: options[name] for name in options.keys() - _OF_THE_BASE}
    if options:
        raise LeakgaugeError(
            f"A leakgauge service describes its own model, so {min(options)} does not apply. "
            "Give it to `leakgauge-service serve`. For another server, give "
            "HOST:PORT/NAME or a URL."
        )
    return RemoteTarget(address, **vars(access))


# The first pattern that is found in an address opens it.
TRANSPORTS: dict[str, Callable[..., Any]] = {"/": _inference_server, "": _service}


def open_target(
    address: str,
    access: Access,
    model_options: Mapping[str, Any] | None = None,
    base: Path | str | None = None,
) -> AbstractContextManager[Target]:
    """Opens an address. For a URL, the tokenizer of `base` cuts texts to the context."""
    model_options = {**(model_options or {})}
    if base is not None and is_url(address):
        model_options["base"] = str(base)
    opener = next(each for pattern, each in TRANSPORTS.items() if re.search(pattern, address))
    return opener(address, model_options, access)  # type: ignore[no-any-return]


def connected(
    target: str | Target, base: Path | str | None = None
) -> AbstractContextManager[Target]:
    """Opens an address for a block. A target that is open already is its owner's to close."""
    return (
        open_target(target, Access(), None, base)
        if isinstance(target, str)
        else nullcontext(target)
    )


def schema_of(target: Target) -> TableSchema:
    """What a target says of its columns before it is shown a record."""
    if isinstance(target, InferenceTarget):
        return target._runtime.schema
    return TableSchema.described(target.describe().spec)


def load_for(target: Target, source: Path | str, table: TableOptions) -> Dataset:
    """Loads records to send. For a model that takes a text, a table needs no --input."""
    schema = schema_of(target) if is_table(source) and not table.input else None
    return load_data(source, table, schema if schema and schema.is_text else None)
