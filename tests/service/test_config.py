import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import LeakgaugeError
from leakgauge_service.config import Limits, ServiceConfig
from leakgauge_service.limits.allowances import Allowances
from leakgauge_service.refusals import Refusal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[limits]\nqouta = 5", "unknown key 'limits.qouta'"),
        ('[limits]\nrate = "fast"', "such as 1000/second"),
        ('listen = "0.0.0.0:1"', r"needs \[\[keys\]\]"),
        ('metrics = "0.0.0.0:1"', "metrics_token"),
        ('metrics_token = "hunter2"', "16 to 512"),
        ('metrics_token = { env = "NO_SUCH_VARIABLE" }', "NO_SUCH_VARIABLE is not set"),
        ('endpoints = ["gradient"]\n[disclosure]\ntop_k = 1', "would reveal"),
        ("listen = ", "not valid TOML"),
        pytest.param("a = " + "[" * 100_000, "not valid TOML", id="nested"),
    ],
)
def test_a_bad_configuration_names_its_fault(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(LeakgaugeError, match=cause) as caught:
        ServiceConfig.from_file(tmp_path / "c.toml")
    assert "hunter2" not in str(caught.value)


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "c.toml").write_text('\ufefflog = "q.sqlite"\r\n')
    assert ServiceConfig.from_file(tmp_path / "c.toml").log == tmp_path / "q.sqlite"


@given(st.integers(1, 50), st.integers(0, 50), st.lists(st.integers(1, 30), max_size=12))
def test_a_request_passes_exactly_when_it_fits_both_limits(rate, quota, requests):
    limits = Limits(rate=f"{rate}/hour", quota=0, clients={"a": {"quota": quota}})
    allowances, spent = Allowances(limits, {}, "alone"), 0
    for rows in requests:
        if spent + rows <= min(rate, quota):
            allowances.admit("a", rows)
            spent += rows
        else:
            with pytest.raises(Refusal):
                allowances.admit("a", rows)
    assert allowances.quota_remaining("a") == quota - spent


def test_the_hint_waits_for_room_for_the_whole_request(monkeypatch):
    allowances = Allowances(Limits(rate="10/hour"), {}, "alone")
    start = time.time()
    for minute in range(5):
        monkeypatch.setattr(time, "monotonic", lambda now=start + 60 * minute: now)
        allowances.admit("a", 2)
    with pytest.raises(Refusal) as caught:
        allowances.admit("a", 5)
    # The first three requests must expire, and the third was made two minutes ago.
    assert caught.value.retry_seconds == pytest.approx(3480, abs=0.01)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 10)), max_size=25))
def test_the_window_moves_as_counting_says(history):
    allowances, now, answered = Allowances(Limits(rate="10/minute"), {}, "alone"), 0, []

    def fits(rows, moment):
        return rows + sum(count for then, count in answered if then > moment - 60) <= 10

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "leakgauge_service.limits.memory.time", SimpleNamespace(monotonic=lambda: now)
        )
        for pause, rows in history:
            if fits(rows, now := now + pause):
                allowances.admit("a", rows)
                answered.append((now, rows))
                continue
            with pytest.raises(Refusal) as refused:
                allowances.admit("a", rows)
            hinted = now + refused.value.retry_seconds
            assert fits(rows, hinted) and not fits(rows, hinted - 0.01)
