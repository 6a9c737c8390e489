"""The flags of `leakgauge lookup`."""

from pathlib import Path

from leakgauge_models.cli.flags import Flag, Group, positional

LOOKUP = (
    Group(
        "Required",
        positional(
            "report",
            Path,
            "REPORT",
            "The folder that `leakgauge audit` or `leakgauge harden` wrote, or its index.html or "
            "report.json.",
        ),
        positional(
            "ids",
            list[str],
            "ID...",
            "The ids of records or persons, as in the audit's --id or --person column. Without "
            "--id, a record's id is its row number from 0, or its path. Put -- before an id that "
            "starts with a dash.",
        ),
    ),
    Group(
        "Other",
        Flag(
            "encoding",
            str,
            "NAME",
            "The encoding of risk.csv, such as windows-1252, if a spreadsheet has saved it again. "
            "Default: UTF-8.",
        ),
    ),
)
