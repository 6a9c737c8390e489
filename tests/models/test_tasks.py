"""How a spec finds its task, and what a task tells the code that would otherwise have to ask."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score

from leakgauge.methods import METHODS
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs import TEXT_INPUT, kind_of_columns
from leakgauge_models.tasks import (
    TASKS,
    Classification,
    LanguageModelling,
    ModelSpec,
    Regression,
    announced_task_name,
    task_named,
)
from leakgauge_proto import prediction_pb2 as wire

TEXT_CLASSIFIER = ModelSpec(shape=(1,), classes=("a", "b"), columns=TEXT_INPUT)
each_task = pytest.mark.parametrize("task", [Classification, Regression, LanguageModelling])


@each_task
def test_a_spec_has_the_task_that_it_is_given(task):
    spec = TEXT_CLASSIFIER.with_task(task)
    assert type(spec.task) is task is task_named(task.name)
    assert spec.classes == (("a", "b") if task is Classification else ())
    assert type(spec.changed(max_tokens=8).task) is task


def test_a_named_task_can_be_replaced():
    language_model = TEXT_CLASSIFIER.with_task(LanguageModelling)
    assert language_model.with_task(Regression) == TEXT_CLASSIFIER.changed(classes=())


@each_task
def test_the_task_stays_out_of_files_and_hashes(task):
    stored = TEXT_CLASSIFIER.with_task(task).model_dump()
    assert list(stored) == ["shape", "classes", "low", "high", "columns"]


@each_task
def test_a_client_learns_the_task_from_a_description(task):
    served = TEXT_CLASSIFIER.with_task(task)
    description = wire.DescribeResponse(classes=served.classes)
    served.task.announce(description)
    assert description.is_language_model == (task is LanguageModelling)
    task_name = announced_task_name(description)
    assert TEXT_CLASSIFIER.changed(classes=served.classes, task_name=task_name) == served


def test_an_unknown_task_is_refused_with_the_choices():
    with pytest.raises(LeakgaugeError, match="classification, language-model, regression"):
        task_named("ranking")


def test_a_new_task_is_one_class():
    class Chat(LanguageModelling):
        name = "chat"
        scores_tokens = False

    TASKS.append(Chat)
    try:
        spec = TEXT_CLASSIFIER.with_task(task_named("chat"))
        assert type(spec.task) is Chat
        assert spec.reads_tokens
        assert not TableSchema.described(spec).has_labels
    finally:
        TASKS.remove(Chat)


@each_task
def test_the_usual_methods_exist(task):
    for names in vars(task.usual_methods).values():
        assert set(names) <= set(METHODS)


def test_the_measures_of_quality_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    logits = random.normal(size=(200, 3))
    classes = random.choice(3, 200, p=[0.7, 0.2, 0.1])
    found = Classification.qualities(Classification.errors(logits, classes), classes)
    predicted = logits.argmax(axis=1)
    assert next(iter(found)) == Classification.main_quality
    assert found["accuracy"].value == pytest.approx(accuracy_score(classes, predicted))
    balanced = balanced_accuracy_score(classes, predicted)
    assert found["balanced accuracy"].value == pytest.approx(balanced)

    numbers = logits[:, 0] + random.normal(size=200)
    found = Regression.qualities(Regression.errors(logits[:, :1], numbers), numbers)
    assert found[Regression.main_quality].value == pytest.approx(r2_score(numbers, logits[:, 0]))


def test_only_a_whole_text_is_one_value():
    assert kind_of_columns(TEXT_INPUT).is_one_value
    assert not kind_of_columns(("review",)).is_one_value
    assert not kind_of_columns(None).is_one_value
