"""A multi-label model is refused as such, however it is given and whatever --outputs says."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from catboost import CatBoostClassifier
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import leakgauge
import text_models
from helpers import opened, records
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes import ModelOptions, runtime_of
from leakgauge_models.training.own_modules import ModuleTrainer
from owners import halves, noisy_table
from text_models import dataset, saved, sentences

pytestmark = [
    pytest.mark.usefixtures("in_process"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
TABLE = noisy_table(200)
INPUTS = TABLE.drop(columns="label")
TAGS = np.column_stack([TABLE["label"], TABLE["x1"] > 0]).astype(int)
CLASSES, TOPICS = ["a", "b"], np.random.default_rng(0).random((96, 2)) < 0.4
TEXTS = pd.DataFrame({"text": sentences(96, 1), "label": np.array(CLASSES)[TOPICS.argmax(axis=1)]})
QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
ESTIMATORS = {
    "forest": RandomForestClassifier(3, random_state=0),
    "mlp": make_pipeline(StandardScaler(), MLPClassifier(8, max_iter=20, random_state=0)),
    "xgboost": XGBClassifier(n_estimators=3),
    "xgboost in a pipeline": make_pipeline(StandardScaler(), XGBClassifier(n_estimators=3)),
    "catboost": CatBoostClassifier(iterations=3, loss_function="MultiLogloss", **QUIET),
    "one against the rest": OneVsRestClassifier(LinearSVC()),
    "multi-output": MultiOutputClassifier(LogisticRegression()),
    "chain": ClassifierChain(LogisticRegression()),
    "ridge": RidgeClassifier(),
}


@pytest.fixture
def audit(tmp_path):
    return partial(leakgauge.audit, pairs=0, methods="loss", out=tmp_path / "out")


def require_refusal(audit, *model, **given):
    with pytest.raises(LeakgaugeError, match="no multi-label model") as refusal:
        audit(*model, **given)
    assert "--outputs" not in str(refusal.value)


@pytest.mark.parametrize("outputs", [None, "logits"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator(audit, name, outputs):
    model = ESTIMATORS[name].fit(INPUTS, TAGS)
    require_refusal(audit, model, **halves(TABLE), model_options={"outputs": outputs})


def test_a_boosters_file(audit, tmp_path):
    model = XGBClassifier(n_estimators=3, objective="binary:logitraw").fit(INPUTS, TAGS)
    model.get_booster().save_model(file := tmp_path / "model.json")
    require_refusal(audit, file, **halves(TABLE))


@pytest.mark.parametrize("outputs", [None, "logits", "probabilities"])
def test_a_function_or_saved_predictions_with_a_sigmoid_for_each_label(audit, outputs):
    def model(frame):
        return expit(frame[["x0", "x1"]].to_numpy())

    given = {**halves(TABLE.assign(id=range(len(TABLE)))), "model_options": {"outputs": outputs}}
    require_refusal(audit, model, **given)
    shares = pd.DataFrame(model(TABLE), columns=["0", "1"]).assign(id=range(len(TABLE)))
    require_refusal(audit, predictions=shares, **given)


def test_a_module_whose_configuration_says_so():
    module = text_models.encoder(["a", "b"])
    module.config.problem_type = "multi_label_classification"
    with pytest.raises(LeakgaugeError, match="no multi-label model"):
        opened(module, shape=4)


def test_many_classes_whose_logits_sank_together_are_not_taken_for_labels():
    from leakgauge_models.tasks.label_counts import look_multi_label

    random = np.random.default_rng(0)
    logits = random.normal(size=(100, 77)) + random.normal(-5, 1, size=(100, 1))
    assert not look_multi_label(logits)
    assert look_multi_label(logits[:, :5])


def tuned_adapter(folder, labels):
    """Saves an adapter as peft does, with no trace of its problem type, and gives its config."""
    import peft

    tokenizer, model = text_models.tokenizer(), text_models.encoder(CLASSES)
    model.name_or_path = str(saved(folder / "base", text_models.encoder(), tokenizer))
    settings = peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", lora_alpha=32)
    adapted = peft.get_peft_model(model, settings)
    text_models.tuned(adapted, tokenizer, [*TEXTS["text"][:48]], labels[:48], epochs=30)
    saved(folder / "adapter", adapted)
    return model.config


@pytest.fixture
def audit_adapter(audit, tmp_path):
    return partial(audit, tmp_path / "adapter", **halves(TEXTS), model_options={"classes": CLASSES})


def test_an_adapter_by_its_answers_or_by_the_configuration_beside_it(audit_adapter, tmp_path):
    config = tuned_adapter(tmp_path, TOPICS.astype("f4"))
    require_refusal(audit_adapter)
    config.save_pretrained(tmp_path / "adapter")
    with pytest.raises(LeakgaugeError, match="configuration says"):
        opened(tmp_path / "adapter", classes=CLASSES)


def test_an_adapter_that_chooses_one_class_is_audited(audit_adapter, tmp_path):
    tuned_adapter(tmp_path, TOPICS.argmax(axis=1))
    report = audit_adapter()
    assert report.figures["auc"]["value"] > 0.6
    assert "multi-label" not in report.page.read_text()


def test_an_adapter_that_shows_neither_is_doubted_until_its_configuration_says(tmp_path):
    config, members = tuned_adapter(tmp_path, TOPICS.argmax(axis=1)), dataset([*TEXTS["text"]]).x
    model = opened(tmp_path / "adapter", classes=CLASSES)
    model.runtime.module.classifier.weight.data[1] = 0
    assert [each.is_doubt for each in model.remarks(members)] == [True]
    config.save_pretrained(tmp_path / "adapter")
    model = opened(tmp_path / "adapter", classes=CLASSES)
    model.runtime.module.classifier.weight.data[1] = 0
    assert model.remarks(members) == []


def test_a_classifier_head_whose_logits_happen_to_lie_between_0_and_1_is_not_refused():
    model, data = text_models.encoder(["a", "b"]), dataset(sentences(40))
    pair = model, text_models.tokenizer()
    raw = runtime_of(pair, ModelOptions()).predict(data.x, None)
    low, span = raw.min(axis=0), np.ptp(raw, axis=0)
    with torch.no_grad():  # so that each logit runs from 0.1 to 0.6
        scale = torch.tensor(0.5 / span)
        model.classifier.weight *= scale[:, None]
        model.classifier.bias.copy_((model.classifier.bias - torch.tensor(low)) * scale + 0.1)
    logits = opened(pair, data).predict(data.x)
    assert (logits.min(), logits.max()) == pytest.approx((0.1, 0.6), abs=0.01)


class Shifted(torch.nn.Linear):
    """Its logits lie between 0 and 1 until training has made its weights large."""

    def forward(self, x):
        return 0.5 + 0.15 * super().forward(x)


def test_a_barely_trained_copy_of_a_module_is_read_as_the_module_is(tmp_path):
    torch.manual_seed(0)
    data = records(INPUTS.to_numpy("f4"), TABLE["label"].to_numpy())
    module = Shifted(6, 2)
    module.weight.data *= 40
    trainer = ModuleTrainer.of(opened(module, data), module, ModelOptions(), data, 1, tmp_path)
    logits = trainer.train_model(data, data, 0).predict(data.inputs())
    assert logits.min() > 0 and logits.max() < 1 and np.ptp(logits, axis=0).min() > 0.1
