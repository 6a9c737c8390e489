"""What a proxy says of the fields that it withholds, and of a bad `pass_fields`."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge.audits.sources.own_service import read_policy
from leakgauge_service.config import ServiceConfig
from passing import LABEL_ONLY, LENDER, ROWS, column, pasted, upstream


def test_withheld_fields_are_named_with_a_line_that_passes_them(proxy):
    notes = proxy(LENDER).notes
    every = ["result.decision", "result.reasons", "result.confidence"]
    assert pasted(notes) == [*every, "meta.version", "meta.request_id"]
    assert not any(value in notes for value in ("approve", "LOW_A", "1.4"))

    passing = proxy(LENDER, pasted(notes))
    assert passing.notes == ""
    assert passing.ask(ROWS)["result"] == passing.direct({"rows": ROWS})["result"]


def test_under_a_policy_the_line_has_only_what_is_safe(proxy):
    notes = proxy(LENDER, disclosure=LABEL_ONLY).notes
    assert pasted(notes) == ["result.decision", "result.reasons", "meta.version", "meta.request_id"]
    assert "could undo the disclosure policy (label_only = true): result.confidence\n" in notes


def test_names_are_escaped_and_a_maps_keys_are_not_given(proxy):
    def of_reply(shares):
        by_person = {f"person{number}": 1 for number in range(20)}
        return {"\x1b[2J\nServing": 1, "k" * 5000: 1, "seen": by_person, "to": {"a@b.test": 1}}

    notes = proxy(upstream(of_reply=of_reply)).notes
    assert notes.splitlines()[0].endswith(f'"\\u001b[2J\\nServing", "{"k" * 40}"…, seen, to')
    assert pasted(notes) == "all"


def test_a_later_field_is_named_once_and_names_are_bounded(proxy, caplog):
    later = {}
    started = proxy(upstream(lambda row, p: later))
    assert started.notes == ""
    later["reasons"] = ["SECRET"]
    for _ in range(2):
        assert column(started.ask(ROWS), "reasons") == [None] * 40
    (message,) = caplog.messages
    assert pasted(message) == ["result.reasons"] and "SECRET" not in message
    for number in range(3):
        later.update({f"key{number}_{key}": 1 for key in range(500)})
        started.ask(ROWS[:1])
    assert len(caplog.messages) == 65 and "will not be named" in caplog.text


def test_a_misspelt_path_gets_a_hint_and_an_unseen_one_passes(proxy):
    rare = upstream(lambda row, p: {"decision": "x"} | ({"why": [7]} if row[0] > 50 else {}))
    started = proxy(rare, ["result.decison", "decision", "$.result[*].why"])
    assert started.notes.count("Did you mean result.decision?") == 2
    assert started.notes.endswith("had the field result.why, which will pass if it comes")
    assert column(started.ask([[0, 0, 1], [99, 0, 0]]), "why") == [None, [7]]


@pytest.mark.parametrize("fields", ["decision", ["all"], [""], ["."], [1], True])
def test_a_bad_setting_is_refused(fields):
    with pytest.raises(LeakgaugeError, match=r'upstream.pass_fields: .*"all"'):
        ServiceConfig.checked({"upstream": {"pass_fields": fields}})


def test_the_setting_is_refused_where_it_would_do_nothing(proxy, serve, tmp_path):
    with pytest.raises(LeakgaugeError, match="needs --http"):
        proxy(LENDER, "all", http=None)
    rows = np.array(ROWS)
    own = opened(LogisticRegression().fit(rows, rows[:, 0] > 0))
    with pytest.raises(LeakgaugeError, match="is for a proxy"):
        serve(own, upstream={"pass_fields": ["decision"]})
    (config := tmp_path / "policy.toml").write_text('upstream.pass_fields = "all"')
    with pytest.raises(LeakgaugeError, match="not 'upstream'"):
        read_policy(config)
