"""A finished audit as its readers meet it: the page, the terminal, report.json and risk.csv."""

import html
import re
from dataclasses import dataclass

import pandas as pd

import leakgauge
from helpers import strict_json
from leakgauge import Inconclusive


@dataclass
class Audited:
    report: leakgauge.Report

    @property
    def figures(self):
        return strict_json(self.report.page.with_name("report.json"))

    @property
    def risk(self):
        return pd.read_csv(self.report.page.with_name("risk.csv"), dtype={"label": str, "by": str})

    @property
    def terminal(self):
        return " ".join(self.report.text.split())

    @property
    def page(self):
        """The words of the page, from its heading on."""
        return _words(self.report.page.read_text().partition("<h1>")[2])

    @property
    def passed(self):
        return self.figures["gate_failures"] == []

    def table(self, title):
        """The page's table with this title, as each row's cells by their heading."""
        markup = html.unescape(self.report.page.read_text())
        inside = markup.partition(f">{title}</h")[2].partition("</table>")[0]
        header, *rows = (
            [_words(cell) for cell in re.findall(r"<t[hd][ >](.*?)</t[hd]>", row, re.DOTALL)]
            for row in re.findall(r"<tr.*?</tr>", inside, re.DOTALL)
        )
        header = [name.rpartition(">")[2] for name in header]
        cells = ([cell.rpartition(">")[2] for cell in row] for row in rows)
        return {row[0]: dict(zip(header, row, strict=True)) for row in cells}


def audited(model, out, **given):
    """Audits a model, and gives the result also where its gate cannot be judged."""
    try:
        return Audited(leakgauge.audit(model, out=out, **given))
    except Inconclusive as error:
        return Audited(error.report)


def _words(markup):
    markup = re.sub(r'<(?:bdi|span class="whole")>(.*?)</(?:bdi|span)>', r"\1", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())
