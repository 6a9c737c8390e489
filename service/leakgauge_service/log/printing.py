"""The query log as text. Entries stream, so a long log takes no more memory than a short one."""

import json
from itertools import chain
from pathlib import Path
from typing import TextIO

from leakgauge_models.common.spreadsheets import print_csv
from leakgauge_service.log.query_log import COLUMNS, read_entries

_TABLE_ROW = "{:29}  {:16}  {:12}  {:8}  {:>6}  {:15}  {:>15}  {:>20}  {}"


def print_log(path: Path, form: str, file: TextIO) -> None:
    entries = read_entries(path)
    # Reading one entry first lets a bad file fail before a header is printed.
    first = next(entries, None)
    whole = chain([first] if first else [], entries)
    if form == "jsonl":
        file.writelines(json.dumps(entry) + "\n" for entry in whole)
    elif form == "csv":
        print_csv(file, COLUMNS, (list(entry.values()) for entry in whole))
    else:
        for row in chain([COLUMNS], (list(entry.values()) for entry in whole)):
            print(_TABLE_ROW.format(*row).rstrip(), file=file)
