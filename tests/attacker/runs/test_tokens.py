"""What runs against a language model cost, in tokens."""

import pytest

import leakgauge
from helpers import counter, opened
from leakgauge.targets.replay import JournalledTarget
from text_models import sentences, write_texts

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def service(language, serve):
    return serve(opened(language / "tuned"), http="127.0.0.1:0")


def test_the_estimate_counts_the_texts_that_will_be_sent(service, language, tmp_path):
    cover = write_texts(tmp_path / "cover.jsonl", sentences(12, 5, (20, 21)))
    given = {"method": "loss", "data": language / "members.jsonl", "base": language / "base"}
    given |= {"top": 6, "cover": cover, "cover_ratio": 2}
    run = leakgauge.attack(service.address, **given, out=tmp_path / "run")
    assert leakgauge.estimate(service.address, **given).tokens == pytest.approx(
        run.cost.tokens, rel=0.02
    )


def test_ordinary_texts_need_no_flag_and_no_label(service, language):
    url, given = f"{service.http_url}/v1/completions", {"queries": 3, "per_second": 1000}
    for address in (service.address, url):
        assert leakgauge.traffic(address, data=language / "others.jsonl", **given) == 3


def test_every_rechecks_tokens_are_counted(service, tmp_path, monkeypatch):
    url, record, replies = f"{service.http_url}/v1/completions", JournalledTarget._record, []

    def interrupted(*given):
        replies.append(record(*given))
        if len(replies) < 3:
            raise KeyboardInterrupt
        return replies[-1]

    monkeypatch.setattr(JournalledTarget, "_record", interrupted)
    given = {"method": "loss", "data": write_texts(tmp_path / "texts.jsonl", sentences(200))}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            leakgauge.attack(url, **given, out=tmp_path / "run")
    cost = leakgauge.attack(url, **given, out=tmp_path / "run").cost
    assert cost.recheck_queries == 32
    assert cost.tokens == counter(service.metrics_url, "leakgauge_tokens_total")
