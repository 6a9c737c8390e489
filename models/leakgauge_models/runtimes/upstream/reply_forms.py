"""Reads the replies of the clouds' containers, which have no one form."""

import csv
import io
from contextlib import suppress
from typing import Any

from leakgauge_models.runtimes.upstream.json_paths import JsonPath
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

# The output to read among several: of SageMaker's algorithms, and of Vertex's AutoML regressors.
_USUAL_OUTPUTS = "probabilities", "value"


def csv_answers(body: bytes, rows: int) -> list[Any]:
    """Reads a reply in CSV as a list with an answer for each row.

    SageMaker's XGBoost gives a line for each row, or in older releases one line for them all. It
    writes a row's several scores as a list in brackets.
    """
    with suppress(MalformedTensor):
        lines = [json_bodies.parse(b"[%b]" % line) for line in body.strip().splitlines()]
        return _by_row(lines, rows)
    try:
        reader = csv.reader(io.StringIO(body.decode("utf-8-sig"), newline=""))
        return _by_row([[_value(cell) for cell in line] for line in reader if line], rows)
    except (UnicodeDecodeError, csv.Error):
        raise MalformedTensor("the body is not CSV in UTF-8") from None


def usual_place(reply: Any, is_output_chosen: bool) -> JsonPath:
    """Finds the answers in a reply, for a user who has not said where they are."""
    if not isinstance(reply, dict):
        return ()
    rows = reply.get("predictions")
    if isinstance(rows, list) and rows and isinstance(rows[0], dict):
        usual = [key for key in _USUAL_OUTPUTS if key in rows[0] and not is_output_chosen]
        return ("predictions", *usual[:1])
    lists = [key for key, value in reply.items() if isinstance(value, list)]
    if len(lists) == 1 and not is_output_chosen:
        return (lists[0],)
    # Among several outputs, such as "predictions" and "probabilities", the reader chooses.
    return ("predictions",) if rows is not None and len(lists) < 2 else ()


def _by_row(lines: list[list[Any]], rows: int) -> list[Any]:
    if len(lines) == 1 and len(lines[0]) == rows:
        return lines[0]
    if len(lines) != rows:
        raise MalformedTensor(f"its CSV has {len(lines):,} lines for {rows:,} rows")
    return [line[0] if len(line) == 1 else line for line in lines]


def _value(cell: str) -> Any:
    """Reads a number or a list of them. Anything else is a label."""
    with suppress(MalformedTensor):
        return json_bodies.parse(cell.encode())
    return cell
