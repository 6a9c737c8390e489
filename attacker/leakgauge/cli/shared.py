"""Flags and printing that several commands have."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import leakgauge
from leakgauge.common.entry_points import gather
from leakgauge_models.common import flags

Auxiliary = Annotated[
    str | None,
    Option(metavar="DATA", help="Records that are not candidates; some methods need them."),
]
ReportFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Address = Annotated[
    str,
    Option(metavar="HOST:PORT", help="A leakgauge service; or HOST:PORT/NAME for a model server."),
]
Client = Annotated[
    str | None, Option(metavar="NAME", help="Your name, where the service has no keys.")
]
ApiKey = Annotated[str | None, Option(metavar="KEY", envvar="LEAKGAUGE_API_KEY", help="Your key.")]
Tls = Annotated[bool, Option("--tls", help="Connect with TLS.")]
CaCertificate = Annotated[
    Path | None, Option(metavar="FILE", help="Connect with TLS, trusting this certificate.")
]
RANKINGS = "lgr, lt-iqr, loss, in-loss, out-loss or random."
OperatorKey = Annotated[
    str | None,
    Option(metavar="KEY", envvar="LEAKGAUGE_OPERATOR_KEY", help="Used only to read exposure."),
]
Like = Annotated[
    str | None, Option(metavar="MODEL", help="Make references by cloning this estimator.")
]
Trainer = Annotated[
    str | None, Option(metavar="module:function", help="Make references with function(x, y).")
]
Workers = Annotated[int | None, Option(metavar="N", min=1, help="Default: one a core.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train references on this Dask scheduler.")
]
Budget = Annotated[int | None, Option(metavar="QUERIES", min=0, help="Never send more than this.")]
Fpr = Annotated[str, Option(metavar="RATE", help="The false-positive rate to aim at.")]
DryRun = Annotated[bool, Option("--dry-run", help="Give the cost; send no query.")]
_OF_TABLE, _OF_MODEL = (
    ("text", "missing", "decimal"),
    ("classes", "outputs", "trust", "allow_pickle"),
)


def gathered(given: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as arguments, with those on tables and on models in a mapping each."""
    rest = {**given}
    table, model = ({n: rest.pop(n, None) for n in names} for names in (_OF_TABLE, _OF_MODEL))
    model_options = flags.of_model(rest.pop("model_option", None), **model)
    return {**rest, "table_options": flags.given(**table), "model_options": model_options}


def connected(given: dict[str, Any]) -> Any:
    """Opens the target that a command's gathered flags name."""
    from leakgauge.targets.base import Access
    from leakgauge.targets.remote.transports import open_target

    return open_target(given["target"], gather(Access, given), given["model_options"])


def show(made: "leakgauge.Report") -> None:
    print(f"\n{made.text}\n\nFull report: {made.page}", flush=True)
