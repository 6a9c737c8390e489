"""The methods for language models, against their definitions worked out text by text."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import leakgauge
import text_models
from helpers import opened
from leakgauge.methods.tokens import ErrorZone
from text_models import loaded, log_probabilities, sentences, write_texts

TEXTS = sentences(20, 1)


@pytest.fixture
def attack(language, serve, tmp_path):
    address = serve(opened(language / "tuned")).address
    data = write_texts(tmp_path / "texts.jsonl", TEXTS)
    given = {"data": data, "table_options": {"input": "text"}, "base": language / "base"}
    return partial(leakgauge.attack, address, out=tmp_path / "run", overwrite=True, **given)


def test_scores_follow_their_definitions(attack, language):
    target, base, expected = loaded(language / "tuned"), loaded(language / "base"), []
    for text in TEXTS:
        own, ranks = log_probabilities(*target, text)
        gains = own - (usual := log_probabilities(*base, text)[0])
        errors = gains[ranks > 1]
        expected.append(
            {
                "loss": own.mean(),
                "min-k": np.mean(sorted(own)[: max(1, len(own) // 5)]),
                "base-ratio": gains.mean(),
                "error-zone": errors[errors > 0].sum() / abs(errors).sum(),
                "tokens": len(own) + 1,
                "base": usual.mean(),
            }
        )
    expected = pd.DataFrame(expected).sort_values("base")
    for method in ("loss", "min-k", "base-ratio", "error-zone"):
        run = attack(method=method, ranking="base-loss")
        assert run.ids.astype(int).tolist() == expected.index.tolist()
        assert run.scores == pytest.approx(expected[method].to_numpy(), abs=2e-4)
        assert run.tokens.tolist() == expected["tokens"].tolist()
        assert run.cost.tokens == run.exposure.tokens == run.tokens.sum()
    made = leakgauge.report(run, out=run.path.with_name("report"), price=5, token_price=2000)
    money = made.figures["runs"][0]["cost"]["money"]
    assert money == pytest.approx(20 * 5 / 1000 + run.cost.tokens * 2000 / 1e6)


def test_error_zone_puts_a_text_with_no_error_first_and_breaks_ties():
    gains = np.array([[0, -1, -1], [0, 2, 1], [0, 1, 1], [0, 1, -1], [0, 0, 0]], float)
    scored = np.array([[0, 1, 1]] * 4 + [[0, 0, 0]], bool)
    is_top = np.array([[0, 1, 1]] + [[0, 0, 0]] * 4, bool)
    scores = ErrorZone().formula(gains, scored, is_top)
    assert scores[0] > scores[1] > scores[2] > scores[3] == scores[4] == 0.5


def test_a_base_with_other_tokens_is_refused_before_all_is_paid_for(attack, tmp_path):
    parts = text_models.language_model(), text_models.tokenizer(300)
    with pytest.raises(leakgauge.LeakgaugeError, match="16 texts into different tokens"):
        attack(method="base-ratio", base=text_models.saved(tmp_path / "other", *parts))
    with pytest.raises(leakgauge.LeakgaugeError, match=r"--base.*would work: loss, min-k"):
        attack(method="error-zone", base=None)
