"""A /v1/completions endpoint is scored on a prompt's own tokens, and on no others."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
import text_models
from leakgauge import InferenceTarget, LeakgaugeError
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.upstream.completions import CompletionsRuntime
from leakgauge_models.tasks.completions import CompletionOptions
from leakgauge_models.tasks.token_scores import TokenScores
from servers.completions import llama_cpp_python, vllm
from servers.scripted import scripted
from text_models import dataset, log_probabilities, saved, sentences

TEXTS = sentences(3, 1, (4, 8))


@pytest.fixture(scope="module")
def model():
    return text_models.language_model(), text_models.tokenizer_that_adds("<s> $A")


def scored(server, texts, **options):
    url = f"{server.base}/v1/completions"
    with InferenceTarget(url, model_options={"name": "m", **options}) as target:
        wire = BudgetedTarget(target, None, target.describe(data := dataset(texts)))
        (replies,) = wire.ask("score", data.x)
    if wire.failure:
        raise wire.failure
    return TokenScores(replies)


def require_own_tokens(tokens, model, skipped=0):
    for row, text in enumerate(TEXTS):
        expected = log_probabilities(*model, text)[0]
        assert tokens.counts[row] == len(expected) + 1
        own = tokens.log_probabilities[row, tokens.scored[row]]
        assert own[skipped:] == pytest.approx(expected[skipped:], abs=1e-5)


def limits_asked(server):
    return {body["max_tokens"] for _, _, body in server.seen}


@pytest.mark.parametrize(("owner", "options"), [("me", {}), (None, {"batch": 1})])
def test_llama_cpp_python_is_asked_for_one_token_which_is_not_scored(model, owner, options):
    with scripted(llama_cpp_python(*model), owner=owner) as server:
        require_own_tokens(scored(server, TEXTS, **options), model, skipped=1)
    assert limits_asked(server) == {1}


def test_tokens_that_a_server_generates_unasked_are_dropped(model):
    def answer(request, body):
        return llama_cpp_python(*model)(request, body | {"max_tokens": 0})

    with scripted(answer) as server:
        require_own_tokens(scored(server, TEXTS, batch=1), model, skipped=1)


@pytest.mark.parametrize("has_usage", [True, False])
@pytest.mark.parametrize(("owner", "limit"), [("vllm", 0), (None, 1)])
def test_a_batch_is_split_rightly_with_or_without_usage(model, owner, limit, has_usage):
    def answer(request, body):
        reply = vllm(*model)(request, body)
        return reply if has_usage else {"choices": reply["choices"]}

    with scripted(answer, owner=owner) as server:
        require_own_tokens(scored(server, TEXTS), model)
    assert limits_asked(server) == {limit}


def test_a_reply_that_does_not_fit_its_usage_is_refused(model):
    def answer(request, body):
        reply = vllm(*model)(request, body | {"max_tokens": 5})
        reply["usage"]["completion_tokens"] = 0
        return reply

    with scripted(answer) as server, pytest.raises(LeakgaugeError, match="its usage counts as"):
        scored(server, TEXTS)


def test_values_that_belong_to_the_next_token_are_refused(model):
    with (
        scripted(llama_cpp_python(model[0], text_models.tokenizer()), owner="me") as server,
        pytest.raises(LeakgaugeError, match="no BOS token"),
    ):
        scored(server, TEXTS[:1])


@pytest.mark.parametrize(("kind", "skipped"), [(vllm, 0), (llama_cpp_python, 1)])
def test_a_server_that_adds_a_second_bos_token_gets_texts_without_theirs(model, kind, skipped):
    with scripted(kind(*model)) as server:
        tokens = scored(server, [f"<s>{text}" for text in TEXTS], batch=1)
    require_own_tokens(tokens, model, skipped)
    assert len(server.seen) == len(TEXTS) + 1


def test_a_proxy_passes_on_no_request_for_unlimited_generation(model):
    with scripted(llama_cpp_python(*model), owner="me") as server:
        runtime = CompletionsRuntime(f"{server.base}/v1/completions", ModelOptions(), Credentials())
        (made,) = runtime.complete(
            TEXTS[:1], CompletionOptions(max_tokens=0, echo=True, logprobs=1)
        )
        runtime.close()
    assert (made.text, made.new_tokens, limits_asked(server)) == (TEXTS[0], 0, {1})
    assert "".join(token.text for token in made.tokens) == TEXTS[0]


def test_the_base_lines_up_with_a_server_that_echoes_no_bos_token(model, tmp_path):
    pd.DataFrame({"text": TEXTS}).to_csv(data := tmp_path / "texts.csv", index=False)
    given = {"data": data, "base": saved(tmp_path / "base", *model), "out": tmp_path / "run"}
    with scripted(llama_cpp_python(*model), owner="me") as server:
        run = leakgauge.attack(f"{server.base}/v1/completions", method="base-ratio", **given)
    assert np.array_equal(run.scores, np.zeros(len(TEXTS)))
