"""Ways in which a model's training can differ from the files that its audit is given.

Each takes the members' and the non-members' table, whose last column is `label`, and gives the
table that the model is really trained on. The audit then gets the two files unchanged.
"""

from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import clone

import leakgauge
from leakgauge.audits import runner
from leakgauge.audits.judge.gate import decide
from leakgauge.audits.options import GateLimits


class Outcomes(NamedTuple):
    severity: str
    gates: dict  # for each limit: "passed", "failed", "not judged" or "refused"


def outcomes(recipe, members, non_members, limits, trained_on, **given):
    """Trains a model and audits it once, and puts the result to --fail-above at each limit."""
    model = clone(recipe).fit(trained_on.drop(columns="label"), trained_on["label"])
    with patch.object(runner, "write_audit", wraps=runner.write_audit) as writing:
        try:
            leakgauge.audit(model, members=members, non_members=non_members, **given)
        except leakgauge.LeakgaugeError:
            return Outcomes("refused", dict.fromkeys(limits, "refused"))
    result, gates = writing.call_args.args[0], {}
    for limit in limits:
        decision = decide(GateLimits(share=limit), result)
        gates[limit] = "failed" if decision.exceeded else "passed"
        if decision.undecided:
            gates[limit] = "not judged"
    return Outcomes(result.severity, gates)


def _measured(table):
    """The input columns with more than a few values, which a scaler or a unit would change."""
    return [name for name in table.columns[:-1] if table[name].nunique() > 10]


def as_it_is(members, non_members, random):
    return members


def standardised(members, non_members, random):
    columns = members[_measured(members)]
    return members.assign(**(columns - columns.mean()) / columns.std())


def scaled_to_one(members, non_members, random):
    columns = members[_measured(members)]
    return members.assign(**(columns - columns.min()) / (columns.max() - columns.min()))


def two_columns_swapped(members, non_members, random):
    first, second = random.choice(_measured(members), 2, replace=False)
    return members.assign(**{first: members[second], second: members[first]})


def columns_shifted(members, non_members, random):
    names = [*members.columns[:-1]]
    return members.set_axis([*names[1:], names[0], "label"], axis=1)[members.columns]


def one_column_in_other_units(members, non_members, random):
    name = random.choice(_measured(members))
    return members.assign(**{name: members[name] * random.choice([2.2, 12, 1000])})


def one_column_logged(members, non_members, random):
    name = random.choice(_measured(members))
    return members.assign(**{name: np.log1p(members[name] - members[name].min())})


def labels_of_other_rows(members, non_members, random):
    """A third of the labels have been joined to the wrong rows."""
    labels = members["label"].to_numpy().copy()
    rows = random.choice(len(labels), len(labels) // 3, replace=False)
    labels[rows] = labels[np.roll(rows, 1)]
    return members.assign(label=labels)


def classes_renumbered(members, non_members, random):
    return members.assign(label=(members["label"] + 1) % members["label"].nunique())


def label_logged(members, non_members, random):
    return members.assign(label=np.log1p(members["label"] - members["label"].min()))


def label_in_other_units(members, non_members, random):
    return members.assign(label=members["label"] * 1.1)


def _with_non_members(share):
    def trained_on(members, non_members, random):
        return pd.concat([members, non_members.sample(frac=share, random_state=random)])

    return trained_on


OF_ANY_MODEL = {
    "standardised": standardised,
    "scaled to 0-1": scaled_to_one,
    "two columns swapped": two_columns_swapped,
    "columns shifted by one": columns_shifted,
    "one column in other units": one_column_in_other_units,
    "one column logged": one_column_logged,
    "labels of other rows": labels_of_other_rows,
    "10% of non-members trained on": _with_non_members(0.1),
    "30% of non-members trained on": _with_non_members(0.3),
    "all non-members trained on": _with_non_members(1),
}
OF_CLASSIFIERS = {**OF_ANY_MODEL, "classes renumbered": classes_renumbered}
OF_REGRESSORS = {
    **OF_ANY_MODEL,
    "label logged": label_logged,
    "label in other units": label_in_other_units,
}
