"""leakgauge audit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import leakgauge
from leakgauge.cli import shared
from leakgauge_models.common import flags

GATE_FAILED = 3


def audit(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A .skops, .onnx or .pt2 file, module:function, HOST:PORT or HOST:PORT/NAME.",
        ),
    ],
    members: Annotated[str, Option(metavar="DATA", help="Its training set.")],
    non_members: Annotated[str, Option(metavar="DATA", help="Like records that it never saw.")],
    out: shared.ReportFolder,
    label: flags.Label = None,
    id: flags.Id = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also break leakage down by this column.")
    ] = None,
    like: shared.Like = None,
    trainer: shared.Trainer = None,
    arch: flags.Arch = None,
    preset: flags.Preset = None,
    recipe: flags.RecipeFile = None,
    epochs: flags.Epochs = None,
    auxiliary: shared.Auxiliary = None,
    pairs: Annotated[int, Option(metavar="N", help="Pairs of references.")] = 8,
    methods: Annotated[
        list[str] | None, Option("--method", metavar="NAME", help="In place of the usual ones.")
    ] = None,
    top: Annotated[str, Option(metavar="K|P%", help="The size of the ranked runs.")] = "20%",
    fpr: shared.Fpr = "1%",
    prior: Annotated[
        str, Option(metavar="SHARE", help="Members among those whom an attacker would test.")
    ] = "1%",
    budget: shared.Budget = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE.toml", help="Serve with this disclosure, limits, monitor."),
    ] = None,
    images: Annotated[int, Option(metavar="N", help="Draw this many most exposed images.")] = 0,
    fail_above: Annotated[
        str | None, Option(metavar="SHARE", help="Exit with 3 if more members are identified.")
    ] = None,
    fail_above_auc: Annotated[
        float | None, Option(metavar="AUC", help="Exit with 3 if the AUC is higher.")
    ] = None,
    text: flags.Text = None,
    missing: flags.Missing = None,
    decimal: flags.Decimal = None,
    classes: flags.Classes = None,
    outputs: flags.Outputs = None,
    trust: flags.Trust = None,
    allow_pickle: flags.AllowPickle = False,
    model_option: flags.ModelOption = None,
    client: shared.Client = None,
    api_key: shared.ApiKey = None,
    operator_key: shared.OperatorKey = None,
    tls: shared.Tls = False,
    ca_certificate: shared.CaCertificate = None,
    seed: flags.Seed = 0,
    workers: shared.Workers = None,
    dry_run: shared.DryRun = False,
) -> None:
    """Audit your own model or endpoint, and write a report for a privacy officer."""
    given = shared.gathered(locals())

    from leakgauge.audits.gate import Inconclusive

    try:
        made = leakgauge.audit(**given, progress=True)
    except Inconclusive as error:
        if error.report is not None:
            shared.show(error.report)
        raise
    if dry_run:
        print(made.text)
        return
    shared.show(made)
    print("Share only that page and report.json. The folder's other files name the members.")
    if made.figures["gate_failures"]:
        raise Exit(GATE_FAILED)
