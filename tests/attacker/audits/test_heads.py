"""Cheap references for a fine-tuned classifier: heads on the features of its frozen base."""

import copy
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import leakgauge
import text_models
from leakgauge import Inconclusive, LeakgaugeError
from leakgauge.audits import api
from leakgauge.audits.plan import heads
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelOptions, runtime_of
from leakgauge_models.runtimes.text.encoder import EncoderRuntime
from leakgauge_models.training.frozen_bases import FrozenEncoder, FrozenModule
from leakgauge_models.training.starting_weights import find_start
from remedy_steps import planned

pytestmark = pytest.mark.usefixtures("in_process")
HEADS = "4 references that train only a head on the frozen features of base.pt"
FULLY_TUNED = "4 references of the architecture of Sequential"
REMEDY = "--model-option tune=all"


def network(classes):
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, classes)),
    )


def write_images(path, seed):
    """Noise with random labels, which a model can only memorise."""
    random = np.random.default_rng(seed)
    x, y = random.random((60, 1, 6, 6), np.float32), random.permutation(60) % 3
    np.savez(path, x=x, y=y)
    return torch.tensor(x), torch.tensor(y)


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """The arguments of an audit of a network that was tuned from base.pt."""
    folder = tmp_path_factory.mktemp("owner")
    torch.manual_seed(0)
    base = network(5)
    torch.save(base.state_dict(), folder / "base.pt")
    model = copy.deepcopy(base)
    model[-1] = nn.Linear(64, 3)
    x, y = write_images(folder / "members.npz", 1)
    write_images(folder / "others.npz", 2)
    write_images(folder / "strangers.npz", 3)
    adam = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(60):
        adam.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        adam.step()
    files = {"members": folder / "members.npz", "non_members": folder / "others.npz"}
    return {"model": model.eval(), "base": folder / "base.pt", "pairs": 2, **files}


@pytest.fixture
def audit(owner, tmp_path, monkeypatch):
    """Audits as if the network were large."""
    monkeypatch.setattr(heads, "_MANY_WEIGHTS", 0)
    return partial(leakgauge.audit, **owner, out=tmp_path / "out", methods="rmia", fpr="10%")


def plan(audit, **given):
    return audit(**given, dry_run=True).text


def test_features_are_those_of_the_base_and_owe_nothing_to_the_tuned_weights(owner):
    data, model = load_data(owner["members"]), owner["model"]
    start = find_start(model, str(owner["base"]), [], "model")
    frozen = FrozenModule(runtime_of(model, ModelOptions()), ModelOptions(), start, data)
    base = network(5).eval()
    base.load_state_dict(torch.load(owner["base"]))
    x = torch.tensor(data.inputs())
    with torch.no_grad():
        expected = [nn.functional.avg_pool2d(base[:3](x), 2).flatten(1), base[:6](x), base[:8](x)]
    for found, wanted in zip(frozen.features(data), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_texts_features_are_its_bases_hidden_states_with_no_padding():
    module, tokenizer = text_models.encoder(), text_models.tokenizer()
    texts = text_models.sentences(6)
    frozen = FrozenEncoder(EncoderRuntime(module, tokenizer, ModelOptions()), "base")
    first, *_, last = frozen.features(text_models.dataset(texts))
    for row, text in enumerate(texts):
        with torch.no_grad():
            states = module(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        np.testing.assert_allclose(first[row], states.hidden_states[0][0].mean(0), atol=1e-5)
        np.testing.assert_allclose(last[row], states.last_hidden_state[0].mean(0), atol=1e-5)


def test_a_base_with_a_decoder_gives_the_decoders_states():
    import transformers

    sizes = dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 16)
    config = transformers.BartConfig(vocab_size=500, encoder_layers=1, decoder_layers=1, **sizes)
    encoder = EncoderRuntime(
        transformers.BartModel(config), text_models.tokenizer(), ModelOptions()
    )
    data = text_models.dataset(text_models.sentences(3))
    first, *_, last = FrozenEncoder(encoder, "base").features(data)
    np.testing.assert_allclose(last, encoder.predict(data.x, None), atol=1e-5)
    assert not np.allclose(first, last)


def test_heads_show_a_leak_from_one_pass_of_the_base_and_are_called_weak(audit, monkeypatch):
    passes, features = [], FrozenModule.features

    def counted(base, data):
        passes.append(len(data))
        return features(base, data)

    monkeypatch.setattr(FrozenModule, "features", counted)
    report = audit(methods=None)
    assert passes == [32, 120]  # the trial for the forecast, and then each record once
    assert (report.severity, report.doubts) == ("high", [])
    assert report.figures["references"]["made_by"] == HEADS
    assert not report.figures["references"]["matched"]
    assert len(report.weaknesses) == 1 and REMEDY in report.weaknesses[0]
    assert "the references were not fine-tuned" in report.page.read_text()


def test_workers_are_sent_no_copy_of_the_base(audit, monkeypatch):
    sent = []
    monkeypatch.setattr(api, "_forecast_and_run", lambda runner, _: sent.append(runner.setup))
    audit(dry_run=True)
    trainer = sent[0].references.trainer
    assert trainer.base and pickle.loads(pickle.dumps(trainer)) == replace(trainer, base=None)


def test_a_dry_run_names_the_heads_and_the_time_of_full_tuning(audit):
    assert HEADS in (text := plan(audit))
    assert "fully tuned references follow, for roughly" in text and REMEDY in text


@pytest.mark.parametrize(
    "given",
    [
        {"model_options": {"tune": "all"}},
        {"fail_above": "5%"},
        {"fail_above_auc": 0.6, "accept_weak": True},
        {"epsilon": 8},
        {"epochs": 2},
        {"methods": "label-walk"},
        {"non_members": None},
    ],
    ids=str,
)
def test_references_stay_fully_tuned_where_heads_would_not_do(audit, given):
    assert FULLY_TUNED in plan(audit, **given)


def test_a_small_network_gets_heads_only_on_request(owner, tmp_path):
    audit = partial(leakgauge.audit, **owner, out=tmp_path / "out", methods="rmia")
    assert FULLY_TUNED in plan(audit)
    assert HEADS in plan(audit, model_options={"tune": "head"})


def test_heads_that_find_nothing_give_way_to_full_tuning_which_a_second_run_keeps(audit, owner):
    """The model never saw these "members", which only references like it can show."""
    strangers = owner["members"].with_name("strangers.npz")
    assert HEADS in plan(audit, members=strangers)
    report = audit(members=strangers)
    assert report.figures["references"]["made_by"] == FULLY_TUNED
    assert FULLY_TUNED in plan(audit, members=strangers)


def test_only_the_highest_severity_stands_without_full_tuning():
    assert heads.settles_the_matter("high", is_confounded=False)
    assert not heads.settles_the_matter("high", is_confounded=True)
    for severity in ("moderate", "low", "not detected", "inconclusive"):
        assert not heads.settles_the_matter(severity, is_confounded=False)


def test_harden_retrains_the_network_itself(audit, owner, tmp_path):
    files = {name: owner[name] for name in ("members", "non_members", "base")}
    with planned(owner["model"], files, tmp_path / "hardened") as (hardening, _):
        assert str(hardening.trainer) == "of the architecture of Sequential"


def test_heads_can_fail_a_gate_but_never_pass_one(audit):
    asked = {"model_options": {"tune": "head"}}
    assert audit(**asked, fail_above="5%").passed is False
    with pytest.raises(Inconclusive, match=f"too weak.*{REMEDY}"):
        audit(**asked, fail_above="100%")


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"base": None}, "give --base"),
        ({"epochs": 2}, "another option"),
        ({"non_members": None}, "audit of the recipe"),
        ({"canaries": 20}, "Canaries test the model's own training"),
    ],
)
def test_heads_are_refused_where_they_cannot_serve(audit, given, reason):
    with pytest.raises(LeakgaugeError, match=reason):
        plan(audit, model_options={"tune": "head"}, **given)


def test_a_text_classifier_gets_heads_and_a_language_model_never(language, tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "_MANY_WEIGHTS", 0)
    members, classes = text_models.labelled(60, 1), ["loans", "billing", "cards"]
    tokenizer = text_models.loaded(language / "base")[1]
    labels = [classes.index(label) for label in members["label"]]
    model = text_models.encoder(classes)
    text_models.tuned(model, tokenizer, [*members["text"]], labels, epochs=25)
    audit = partial(
        leakgauge.audit,
        (model, tokenizer),
        members=members,
        non_members=text_models.labelled(60, 2),
        base=text_models.saved(tmp_path / "base", text_models.encoder(), tokenizer),
        pairs=2,
        methods="rmia",
        out=tmp_path / "out",
    )
    assert HEADS.removesuffix(".pt") in plan(audit)
    assert audit(model_options={"tune": "head"}).auc > 0.65

    files = {"members": language / "members.jsonl", "non_members": language / "others.jsonl"}
    given = {"base": language / "base", "pairs": 2, "out": tmp_path / "other", **files}
    assert "fine-tuned from base" in plan(partial(leakgauge.audit, language / "tuned", **given))
