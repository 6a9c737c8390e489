"""Members against tokens and money, as a table and as a picture."""

import numpy as np

from leakgauge.audits.judge.access_levels import PROMPT_SCORES, REPLY_SCORES, TEXT
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.token_costs import RECITED, token_costs, tokens_spent
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports import plots
from leakgauge.reports.tables import ABSENT, Table, count
from leakgauge.results.prices import amount

_TITLE = "Members found against tokens"
_NAMES = {
    PROMPT_SCORES: "by prompt scores",
    REPLY_SCORES: "by reply scores",
    TEXT: "by text alone",
    RECITED: "recited",
}


def tables(result: AuditResult) -> list[Table]:
    rows = []
    for name, cost in token_costs(result).items():
        for milestone in cost.milestones():
            counts = [count(milestone[key]) for key in ("members", "queries", "tokens")]
            money = ABSENT if milestone["money"] is None else amount(milestone["money"])
            rows.append([_NAMES[name], *counts, money])
    if not rows:
        return []
    caption = (
        "What an attacker had spent on the records, in the order of the ranking, when so many "
        "members had been found. Money is counted at --price and --token-price."
    )
    return [Table(_TITLE, caption, ["Found", "Members", "Queries", "Tokens", "Money"], rows)]


def picture(result: AuditResult) -> plots.Plot | None:
    """Draws each level of access that found members. Gives None if there is none."""
    progress = {}
    for name, cost in token_costs(result).items():
        run = cost.finding.run
        alarm = first_alarm(run)
        tokens_at_alarm = None if alarm is None else int(tokens_spent(run, np.array(alarm)))
        progress[_NAMES[name]] = plots.Progress(
            cost.tokens_at, run.cost.tokens or 0, tokens_at_alarm
        )
    if not progress:
        return None
    caption = "A token is a word or a part of one, read or generated. Servers charge by the token."
    if result.confounding.confounded:
        caption += " The counts include the difference between members and non-members."
    if any(run.first_alarm for run in progress.values()):
        caption += " An alarm is raised by a monitor that watches the queries."
    plot = plots.Plot(_TITLE, caption, is_compact=True)
    return plots.found_against_cost(plot, progress, "Tokens spent")
